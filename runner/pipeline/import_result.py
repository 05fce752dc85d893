"""The entry for a run whose agent works on another machine. It takes the place of the phases up to `agent`.

The commits are laid out as a stopped guest's, and `finish` does the rest: git's checks of each object, the search
for the login, the diff, the flags and the branch. No path in the other machine's record is opened or stored as ours.
"""

import shutil
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from runner.agents.protocol import Login
from runner.credentials.modes import LeaseMode, LoginRequest
from runner.guest_tree import GuestTree
from runner.models import RunRecord
from runner.outcomes import Halt
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.guests.setup_secrets import LEFT_BEHIND, WITHHELD
from runner.pipeline.phases.agent.ending import MANAGED_POLICY
from runner.pipeline.phases.audit import holds_newer_login
from runner.pipeline.phases.proof import REASON_CODES
from runner.pipeline.phases.services.failure import NOT_READY
from runner.pipeline.phases.verdict import OUTSIDE_SPARSE_CHECKOUT
from runner.pipeline.phases.workspace import hold_commits
from runner.pipeline.run import make_workspace
from runner.pipeline.state import RemoteState
from runner.text import one_line
from runner.workspace.git import Git, nul_joined
from runner.workspace.guest.git_mounts import POINTER
from runner.workspace.guest.guest_history import transfer
from runner.workspace.private_git import write_git_dir
from runner.workspace.worktree.checkout import check_out

# What only the other machine saw. Everything else in the record is worked out here.
_WITNESSED = ("handoff", "environment", "checks", "proof", "attempts", "versions", "usage", "thread_usage", "setup")
_SEEN_ONLY_THERE = ("not_saved", "submodule", "rewritten_by_setup")
_REASON_CODES = (*REASON_CODES, MANAGED_POLICY, NOT_READY, LEFT_BEHIND, WITHHELD, OUTSIDE_SPARSE_CHECKOUT)
_SIGNAL_EXITS = range(129, 193)


@dataclass(frozen=True)
class RemoteResult:
    record: RunRecord
    commit: str | None
    other_refs: dict[str, str]
    pack: Path
    """Holds the objects that these add to the base."""


def send_away(run: CurrentRun) -> Login | None:
    """The lease to send along: the only form in which a login leaves this machine. Raises `Halt`.

    From here on `recover` closes the run as cancelled, should this process die before `import_result`.
    """
    context = run.context
    home = context.paths.home
    lease = None
    run.state.remote = RemoteState()
    if context.plan.login_mode(home).uses_login:
        request = LoginRequest(context.id, run.seconds_left, lambda account: None, partial(holds_newer_login, home))
        lease = context.plan.login_mode(home, LeaseMode).login_for_guest(request)
    if lease:
        context.learn_secrets(lease.raw)
        context.secrets.save(context.paths.secrets)
        run.record.auth.lineage = lease.account
        run.state.remote.lease_sent_at = time.time()
    hold_commits(context, context.plan.source.base_commit)
    context.checkpoint("worker.asked")
    return lease


def import_result(run: CurrentRun, result: RemoteResult) -> None:
    """Raises `ValueError` or `GitError` for a result that cannot be used."""
    theirs = result.record
    remote = run.state.remote
    assert remote
    halt = _their_halt(run, result)
    _copy_witnessed(run, theirs)
    if result.commit:
        make_workspace(run)
        _lay_out(run, result, result.commit)
        run.state.attempt.agent_started = True
    remote.commit = result.commit
    remote.setup_changed_files = theirs.setup_changed_files
    remote.unsaved = [flag for flag in theirs.flagged_files if flag.kind in _SEEN_ONLY_THERE]
    run.state.attempt.agent_ended = True
    run.fail(halt)
    run.context.checkpoint("worker.answered")


def _their_halt(run: CurrentRun, result: RemoteResult) -> Halt | None:
    theirs = result.record
    if theirs.id != run.record.id or theirs.outcome is None:
        raise ValueError("it is not the ending of this run")
    if result.commit and not theirs.attempts:
        raise ValueError("it has a result, but no attempt")
    if theirs.outcome.exit_code():
        signal_number = theirs.exit_code - 128 if theirs.exit_code and theirs.exit_code in _SIGNAL_EXITS else None
        code = theirs.reason_code if theirs.reason_code in _REASON_CODES else None
        return Halt(theirs.outcome, theirs.reason or "", signal_number, code=code)
    handoff = theirs.handoff
    is_done = (
        handoff.run_id == theirs.id and handoff.status == "done"
        if handoff
        else not run.context.agent.traits.needs_handoff
    )
    if not (result.commit and is_done):
        raise ValueError("it claims success without a result or a handoff")
    return None


def _copy_witnessed(run: CurrentRun, theirs: RunRecord) -> None:
    record = run.record
    for field in _WITNESSED:
        setattr(record, field, getattr(theirs, field))
    # Checks that have to run again here add to these two.
    record.sandboxes.extend(theirs.sandboxes)
    for field, value in theirs.network:
        setattr(record.network, field, value)
    for attempt in record.attempts:
        attempt.result_commit = None  # only the last one's travels, and saving it names it
    record.auth.requests = theirs.auth.requests
    for warning in theirs.warnings:
        run.context.warn(warning)


def _lay_out(run: CurrentRun, result: RemoteResult, commit: str) -> None:
    workspace = run.context.workspace
    write_git_dir(workspace.guest_git_dir, workspace.source, borrows=[workspace.git_dir / "objects"], head=commit)
    guest = Git.at(workspace.guest_git_dir)
    guest.run("index-pack", "--stdin", stdin=result.pack)
    if result.other_refs:
        updates = (word for name, tip in result.other_refs.items() for word in (f"create {_ref(name)}", tip))
        guest.run("update-ref", "--stdin", "-z", stdin=nul_joined(updates))
    transfer(workspace, guest, workspace.staging, [commit], run.checkout.start)
    # As for any guest, no git of the host's can work in the tree until it is handed back.
    GuestTree(workspace.tree).write(".git", POINTER)
    index = workspace.guest_git_dir / "index"  # where saving learns which files a sparse checkout leaves out
    shutil.copy2(workspace.base_index, index)
    check_out(workspace, commit, workspace.tree, index)


def _ref(name: str) -> str:
    if not name.startswith("refs/") or "\0" in name:
        raise ValueError(f"{one_line(name)} is no ref")
    return name
