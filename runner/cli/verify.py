"""`runner verify`."""

from typing import Annotated

from runner.api import Runner
from runner.cli import options
from runner.cli.output import AsJson, run_argument
from runner.cli.start import run_plan
from runner.cli.trust import ask_for_trust


@options.with_settings("verify")
def verify(
    flags: options.Flags,
    run: Annotated[str | None, run_argument("A run whose result to check again. Default: your checkout.")] = None,
    trusted: options.Trusted = False,
    detached: options.Detach = False,
    dry_run: options.DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Run the checks with no agent: on your checkout, uncommitted work included, or again on a result.

    \b
    Examples:
      runner verify
      runner verify last --hidden-tests ../more-tests
    """
    runner = Runner()
    plan = runner.plan(runner.request_to_verify(run, flags, trusted=trusted), ask=None if dry_run else ask_for_trust)
    return run_plan(runner, plan, detached=detached, dry_run=dry_run, as_json=as_json)
