"""Phase: the user's set-up commands, which run with no login and with their own allowed hosts."""

from runner.lifecycle import network
from runner.lifecycle.commands import describe_failure, run_each
from runner.lifecycle.context import Halt, Run
from runner.lifecycle.guests import Guest
from runner.outcomes import Outcome
from runner.workspace.checkout import submodule_state
from runner.workspace.result import snapshot_of


def before_agent(run: Run, guest: Guest) -> None:
    ledger = run.ledger
    if guest.needs_setup:
        run.enter("setup")
        run_setup(run, guest, logs="agent-setup" if run.record.setup else "setup", where="")
    if guest.needs_setup or (guest.environment and guest.environment.manifest.changed):
        ledger.after_setup = snapshot_of(run.workspace, ledger.submodules).tree
    ledger.submodules = {path: submodule_state(run.workspace.tree, path) for path in ledger.submodules}


def run_setup(run: Run, guest: Guest, *, logs: str, where: str) -> None:
    settings = run.settings
    policy = network.policy_for(run, settings.setup_allow_host)
    run.record.network.setup_allowed = [str(rule) for rule in policy.allow]
    with network.gateway(run, "setup", policy) as gateway:
        folder, timeout = run.plan.setup_folder, settings.setup_timeout
        for ran in run_each(run, guest, settings.setup, folder=folder, logs=logs, timeout=timeout, gateway=gateway):
            run.record.setup.append(ran)
            if not ran.passed:
                raise Halt(Outcome.SETUP_FAILED, f"set-up{where}: {describe_failure(ran, timeout, '--setup-timeout')}")
