"""Starting the services once, for `prepare`: one that never becomes ready would end every later run."""

from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases import sandbox, services, setup
from runner.pipeline.phases.workspace import Checkout
from runner.workspace.setup_cache.environments import Environment


def try_services(context: Context, sandboxes: Sandboxes, checkout: Checkout, environment: Environment | None) -> None:
    """Raises `Halt` unless each becomes ready."""
    context.enter("services")
    commit = checkout.start
    with sandboxes.apart(context) as own:
        guest = sandbox.start_on_commit(context, own, checkout, commit, "verify", environment)
        if setup.is_needed(context, guest):
            guest = setup.run_on_commit(context, own, guest, checkout, commit, lambda ran: None, logs="verify-setup")
        with services.running(context, own, guest, commit, logs="check", seconds=0):
            pass
