"""Looking at a run. Nothing here writes, takes a lock, or starts a guest."""

import os
from pathlib import Path
from typing import Literal

from runner.credentials.account_lock import AccountLock
from runner.errors import RunnerError
from runner.models import Model
from runner.outcomes import State
from runner.pipeline.context import Run
from runner.pipeline.phases import login
from runner.pipeline.phases import sandbox as guests
from runner.pipeline.phases.verdict import next_commands
from runner.pipeline.phases.workspace import folder_queue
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
            found.reason, found.work_unsaved, found.next = error.message, paths.worktree.exists(), [error.fix]
    if record.get("branch") and record.get("git_dir"):
        tip = Git.at(Path(record["git_dir"])).attempt("rev-parse", "--verify", f"refs/heads/{record['branch']}")
        found.owns.append(Owned(kind="branch", name=record["branch"], status="present" if tip else "gone"))
    if record.get("workspace") != "directory":
        found.owns.append(_on_disk("worktree", paths.worktree))
    found.owns.append(_on_disk("private_files", paths.private))
    if paths.kept.exists():
        found.owns.append(_on_disk("kept_files", paths.kept))
    return found


def _look_at_open_run(run: Run, found: Diagnosis) -> None:
    ledger, claims = run.ledger, []
    for owned in ledger.sandboxes:
        found.owns.append(Owned(kind="sandbox", name=owned.name, status=guests.attach(run, owned).presence().value))
    if ledger.login:
        found.owns.append(_on_disk("login_copy", run.paths.codex_home / "auth.json"))
        found.login_changed = login.awaits_decision(run)
        claims += AccountLock(run.paths.home, ledger.login.lineage).claims()
    if run.workspace.in_place:
        claims += folder_queue(run).claims(str(run.workspace.tree))
    found.lock_holders = [claim.describe() for claim in claims if claim.owner]
    found.work_unsaved = ledger.agent_started and not ledger.saved
    if found.state == State.RUNNING:
        found.owner_pid, found.next = ledger.owner_pid, [f"runner wait {run.id}", f"runner stop {run.id}"]
    elif run.record.state is State.FINISHED:
        found.next = [f"runner recover {run.id}"]
    else:
        run.record.auth.changed |= found.login_changed
        found.next = [command for command in next_commands(run) if not command.startswith("runner diagnose")]


def _on_disk(kind: Literal["worktree", "login_copy", "private_files", "kept_files"], path: Path) -> Owned:
    return Owned(kind=kind, name=storable(str(path)), status="present" if os.path.lexists(path) else "gone")
