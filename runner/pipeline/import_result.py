"""Taking in what a worker sends, as if a guest of this machine had left it.

The commits are laid out as a stopped guest's, and the lifecycle does the rest: git's checks of each object, the search
for the login, the diff, the flags and the branch. No path in a worker's answer is opened or stored as one of ours.
"""

import contextlib
import json
import shlex
import shutil
import signal
import time

from runner.agents.codex.login import Login
from runner.features.cluster.wire import PACK, Ending, is_log
from runner.files import write_atomically
from runner.guest_tree import GuestTree
from runner.models import RunRecord
from runner.outcomes import Outcome
from runner.pipeline.context import Halt, Run
from runner.pipeline.phases import save as result
from runner.pipeline.phases import workspace
from runner.pipeline.state import Cause, LoginCopy
from runner.text import one_line
from runner.workspace.checkout import check_out
from runner.workspace.git import Git, nul_joined
from runner.workspace.guest_history import transfer
from runner.workspace.guest_view import POINTER
from runner.workspace.private_git import write_git_dir
from runner.workspace.risky_changes import in_reading_order

# What only the worker saw. Everything else in the record is worked out here.
_WITNESSED = (
    *("handoff", "setup", "setup_changed_files", "environment", "checks", "attempts"),
    *("sandboxes", "network", "versions", "usage", "thread_usage"),
)


def expect(run: Run, lease: Login | None) -> None:
    """Leave the journal such that `recover` closes the run, should this process die while a worker has it."""
    ledger = run.ledger
    if lease:
        run.secrets.learn(lease.raw)
        run.secrets.save(run.paths.secrets)
        ledger.login = LoginCopy(lineage=lease.lineage, crossed_at=time.time(), audited=True, released=True)
    ledger.agent_read = ledger.judged = True
    ledger.cause = Halt(
        Outcome.CANCELLED, "the batch was killed before a worker's result came back", signal.SIGKILL
    ).cause
    run.note("worker.asked")


def add_to_file(run: Run, name: str, data: bytes) -> None:
    if name != PACK and not is_log(name):
        raise ValueError(f"{one_line(name)} is no file of a run's evidence")
    with (run.paths.private / PACK if name == PACK else run.log(name)).open("ab") as stream:
        stream.write(data)


def take_in(run: Run, ending: Ending) -> None:
    """Raises `ValueError` or `GitError` for an answer that cannot be used."""
    theirs, ledger = ending.record, run.ledger
    cause = _cause(run, ending)
    _copy_witnessed(run, theirs)
    if ending.left_in:
        command = f"RUNNER_HOME={shlex.quote(one_line(ending.left_in, 400))} runner show {run.id}"
        run.warn(f"some of the work could not travel, and stays on {run.record.worker}; type there: {command}")
    if ending.head:
        _lay_out(run, ending.head, ending.other_refs)
        turn: dict[str, object] = {"message": theirs.handoff and theirs.handoff.model_dump_json(), "commands": []}
        write_atomically(run.paths.private / "turn.json", json.dumps(turn).encode(), sync=False)
        ledger.agent_started = True
    ledger.cause = cause
    run.note("worker.answered")


def save(run: Run, ending: Ending) -> None:
    """The worker's verdict stands only if it adds up. Otherwise the checks are run again, on this machine."""
    record, theirs = run.record, ending.record
    result.save(run)
    record.setup_changed_files = theirs.setup_changed_files
    unsaved = [
        f for f in theirs.flagged_files if f.kind in ("not_saved", "submodule") and f not in record.flagged_files
    ]
    record.flagged_files = in_reading_order(record.flagged_files + unsaved)
    if not (record.changed_files or run.settings.allow_empty or run.ledger.leak):
        run.fail(Outcome.NO_CHANGE, "the agent claims to be done, but changed nothing (--allow-empty accepts that)")
    run.ledger.verified = (
        record.result_commit == ending.head
        and [check.command for check in record.checks if check.passed] == run.settings.verify
        and len(record.checks) == len(run.settings.verify)
        and not any(flag.kind == "protected" for flag in record.flagged_files)
    )


def _cause(run: Run, ending: Ending) -> Cause | None:
    theirs = ending.record
    if theirs.id != run.id or theirs.outcome is None:
        raise ValueError("it is not the ending of this run")
    if ending.head and not theirs.attempts:
        raise ValueError("it has a result, but no attempt")
    if theirs.outcome.exit_code():
        number = (theirs.exit_code or 0) - 128
        return Halt(theirs.outcome, theirs.reason or "", number if 0 < number < 65 else None).cause
    if not (ending.head and theirs.handoff and theirs.handoff.run_id == run.id and theirs.handoff.status == "done"):
        raise ValueError("it claims success without a result or a handoff")
    return None


def _copy_witnessed(run: Run, theirs: RunRecord) -> None:
    commands = (*theirs.setup, *theirs.checks, *(check for attempt in theirs.attempts for check in attempt.checks))
    if odd := [ran.log for ran in commands if not is_log(ran.log)]:
        raise ValueError(f"{one_line(odd[0])} is no file of a run's evidence")
    for field in _WITNESSED:
        setattr(run.record, field, getattr(theirs, field))
    for attempt in run.record.attempts:
        attempt.result_commit = None  # only the last one's travels, and saving it names it
    run.record.auth.requests = theirs.auth.requests
    for warning in theirs.warnings:
        run.warn(warning)


def _lay_out(run: Run, head: str, other_refs: dict[str, str]) -> None:
    with contextlib.suppress(Halt):  # a run that was stopped has its work saved too
        workspace.make(run)
    place = run.workspace
    write_git_dir(place.guest_git_dir, place.source, borrows=[place.git_dir / "objects"], head=head)
    guest = Git.at(place.guest_git_dir, isolated=True)
    guest.run("index-pack", "--stdin", stdin=run.paths.private / PACK)
    if other_refs:
        updates = (word for name, commit in other_refs.items() for word in (f"create {_ref(name)}", commit))
        guest.run("update-ref", "--stdin", "-z", stdin=nul_joined(updates))
    transfer(place, guest, place.staging, [head], run.start)
    # As for any guest, no git of the host's can work in the tree until it is handed back.
    GuestTree(place.tree).write(".git", POINTER)
    index = place.staging_dir / "arrival.index"
    shutil.copy2(place.base_index, index)
    check_out(place, head, place.tree, index)


def _ref(name: str) -> str:
    if not name.startswith("refs/") or "\0" in name:
        raise ValueError(f"{one_line(name)} is no ref")
    return name
