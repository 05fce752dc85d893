"""Phase: the user's set-up commands, which run with no login and with their own allowed hosts."""

from runner.models import FlaggedFile
from runner.outcomes import Outcome
from runner.pipeline import downloads, network
from runner.pipeline.commands import describe_failure, run_each
from runner.pipeline.context import Halt, Run
from runner.pipeline.phases.sandbox import Guest
from runner.text import some_of, storable
from runner.workspace.checkout import submodule_state
from runner.workspace.result import snapshot_of
from runner.workspace.snapshot import changes, take_snapshot


def before_agent(run: Run, guest: Guest) -> None:
    ledger = run.ledger
    if guest.needs_setup:
        run.enter("setup")
        run_setup(run, guest, logs="setup", where="")
        downloads.save(run, guest.home, share=False)
    if guest.needs_setup or (guest.environment and guest.environment.manifest.changed):
        ledger.after_setup = snapshot_of(run.workspace, ledger.submodules).tree
    ledger.submodules = {path: submodule_state(run.workspace.tree, path) for path in ledger.submodules}


def report_rewritten(run: Run, guest: Guest, commit: str) -> None:
    """Name the result's files that the checks will not see as they are, since set-up has changed them."""
    record = run.record
    rewritten = guest.environment.rewritten if guest.environment else _rewritten(run, guest, commit)
    names = [storable(path) for path in rewritten if path not in run.ledger.submodules]
    in_result = set(record.changed_files)
    reason = "set-up rewrote it, so the checks did not see this version"
    flags = [flag for flag in record.flagged_files if flag.kind != "rewritten_by_setup"]
    flags += [FlaggedFile(path=name, kind="rewritten_by_setup", reason=reason) for name in names if name in in_result]
    record.flagged_files = sorted(flags, key=lambda flag: flag.kind == "test")  # changed tests stay last
    if others := [name for name in names if name not in in_result]:
        run.warn(
            f"the checks did not see these files as they are committed, since set-up rewrote them: {some_of(others)}"
        )


def _rewritten(run: Run, guest: Guest, commit: str) -> list[str]:
    tree = guest.spec.workspace.source
    git = run.workspace.staging.on(tree, tree.with_name("final.index"))
    # Not as the owner, since the checks must find modes and special files as set-up left them.
    snapshot = take_snapshot(
        git,
        base_index=tree.with_name("index"),
        submodules=run.ledger.submodules,
        never=run.plan.source.included,
        owned=False,
    )
    changed = [path for path, change in changes(git, commit, snapshot.tree).items() if change.status != "A"]
    return list(dict.fromkeys([*changed, *(path for path in snapshot.unsaved if path in run.record.changed_files)]))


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
