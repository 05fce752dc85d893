"""Looking at a run. Nothing here writes, takes a lock, or starts a guest."""

import os
from pathlib import Path
from typing import Literal

from runner.credentials.account_lock import AccountLock
from runner.errors import RunnerError
from runner.models import Model
from runner.outcomes import State
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.phases.audit import awaits_decision
from runner.pipeline.phases.verdict import next_commands
from runner.pipeline.phases.workspace import folder_lock
from runner.runs.ownership import load
from runner.store.home import RunPaths
from runner.store.records import read_record
from runner.text import storable
from runner.workspace.git import Git


class Owned(Model):
    kind: Literal["sandbox", "worktree", "branch", "login_copy", "private_files", "kept_files"]
    name: str
    status: str
    """`running`, `stopped`, `gone` or `unknown` for a sandbox, and otherwise `present` or `gone`."""


class Diagnosis(Model):
    id: str
    state: str
    phase: str | None = None
    outcome: str | None = None
    reason: str | None = None
    owner_pid: int | None = None
    """Set while the run is live."""
    owns: list[Owned] = []
    lock_holders: list[str] = []
    """Who holds the login or the folder that this run needs."""
    login_changed: bool = False
    work_unsaved: bool = False
    next: list[str] = []


def diagnose(paths: RunPaths) -> Diagnosis:
    try:
        record = read_record(paths)
    except RunnerError as error:
        state = State.INTERRUPTED.value if error.code == "not_opened" else "unreadable"
        return Diagnosis(id=paths.id, state=state, reason=error.message, next=[error.fix])
    found = Diagnosis(**{key: record.get(key) for key in ("id", "state", "phase", "outcome", "reason", "next")})
    if record["state"] == State.FINISHED:
        found.owns = [
            Owned(kind="sandbox", name=sandbox["name"], status="gone" if sandbox["removed"] else "unknown")
            for sandbox in record["sandboxes"]
        ]
        if paths.private.exists():
            found.next = [f"runner recover {paths.id}"]
    else:
        try:
            _look_at_open_run(load(paths), found)
        except RunnerError as error:
            found.reason = error.message
            found.work_unsaved = paths.worktree.exists()
            found.next = [error.fix]
    if record.get("branch") and record.get("git_dir"):
        tip = Git.at(Path(record["git_dir"])).attempt("rev-parse", "--verify", f"refs/heads/{record['branch']}")
        found.owns.append(Owned(kind="branch", name=record["branch"], status="present" if tip else "gone"))
    if record.get("workspace") != "directory":
        found.owns.append(_on_disk("worktree", paths.worktree))
    found.owns.append(_on_disk("private_files", paths.private))
    if paths.kept.exists():
        found.owns.append(_on_disk("kept_files", paths.kept))
    return found


def _look_at_open_run(run: CurrentRun, found: Diagnosis) -> None:
    context = run.context
    state = run.state
    requests = []
    for sandbox in state.sandboxes:
        found.owns.append(
            Owned(kind="sandbox", name=sandbox.name, status=run.sandboxes.owned(sandbox).presence().value)
        )
    if state.login.account:
        found.owns.append(_on_disk("login_copy", context.paths.agent_home / context.agent.credentials.file_name))
        found.login_changed = awaits_decision(context.paths, run.record, state.login)
        requests += AccountLock(context.paths.home, state.login.account).requests()
    if context.workspace.in_place:
        requests += folder_lock(context).requests(str(context.workspace.tree))
    found.lock_holders = [request.describe() for request in requests if request.owner]
    found.work_unsaved = state.attempt.agent_started and not state.attempt.saved
    if found.state == State.RUNNING:
        found.owner_pid = state.owner_pid
        found.next = [f"runner wait {context.id}", f"runner stop {context.id}"]
    elif run.record.state is State.FINISHED:
        found.next = [f"runner recover {context.id}"]
    else:
        run.record.auth.changed |= found.login_changed
        found.next = [
            command for command in next_commands(run.record, state) if command != f"runner diagnose {context.id}"
        ]


def _on_disk(kind: Literal["worktree", "login_copy", "private_files", "kept_files"], path: Path) -> Owned:
    return Owned(kind=kind, name=storable(str(path)), status="present" if os.path.lexists(path) else "gone")
