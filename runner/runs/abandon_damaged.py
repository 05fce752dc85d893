"""Abandoning a run whose plan or journal cannot be read. Only what its id names can be known as its own."""

import contextlib
from pathlib import Path

from runner.agents import registry
from runner.agents.protocol import Credentials
from runner.credentials.secrets import Secrets
from runner.errors import Refusal, RunnerError
from runner.files import private_folder, remove_tree
from runner.models import AuthRecord, RunRecord, now
from runner.outcomes import Outcome, State
from runner.pipeline.phases.audit import guest_copy
from runner.runs.unsaved_files import keep_unsaved
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.store.locks import LockQueue
from runner.store.records import read_record, write_record
from runner.text import storable
from runner.workspace.run_workspace import Workspace
from runner.workspace.source import Source
from runner.workspace.user_repo import held_commits
from runner.workspace.worktree.hand_back import unregister


def abandon_damaged(paths: RunPaths) -> RunRecord:
    record = _last_record(paths)
    credentials = registry.load(record.agent).credentials
    if _may_hold_a_newer_login(paths, credentials):
        copy = paths.agent_home / credentials.file_name
        message = f"run {paths.id} is damaged, and {copy} may be your only working login"
        raise Refusal("login_unreconciled", message, "put it in place of yours if it is newer, and then delete it")
    journal = Journal.read(paths.journal)
    is_quarantine = record.outcome is Outcome.CREDENTIAL_LEAK or bool(journal.written["ledger"].get("leak"))
    git_dir = Path(record.git_dir) if record.git_dir else None
    object_format = "sha256" if len(record.base_commit or "") == 64 else "sha1"
    workspace = Workspace(Source(kind=record.workspace, git_dir=git_dir, object_format=object_format), paths)
    if is_quarantine:
        remove_tree(paths.worktree)
    else:
        record.warnings += keep_unsaved(workspace, _known_secrets(paths, credentials), with_git=True)
    with contextlib.suppress(OSError, RunnerError):  # `clean` tries again
        unregister(workspace)
        held_commits.release(workspace)
    for folder in (*paths.home.locks.glob("logins/*"), paths.home.folder_locks):
        LockQueue(folder).leave(paths.id)
    record.state = State.FINISHED
    record.outcome = Outcome.CREDENTIAL_LEAK if is_quarantine else Outcome.RUNNER_FAILED
    record.exit_code = record.outcome.exit_code()
    record.reason = "abandoned: its journal or plan was damaged"
    record.warnings.append("its sandboxes were left alone, and may still exist")
    record.finished_at = now()
    record.phase = record.worktree = None
    record.kept_dir = storable(str(paths.kept)) if paths.kept.exists() else None
    record.next = [f"runner show {paths.id}"]
    private_folder(paths.evidence)
    journal.append("closed", {"record": record.model_dump(mode="json")})
    write_record(paths, record.model_dump(mode="json"))
    remove_tree(paths.private)
    return record


def _last_record(paths: RunPaths) -> RunRecord:
    try:
        return RunRecord(**read_record(paths))
    except (RunnerError, ValueError):
        return RunRecord(id=paths.id, task="(lost)", auth=AuthRecord(mode="none"), run_dir=str(paths.evidence))


def _known_secrets(paths: RunPaths, credentials: Credentials) -> Secrets:
    secrets = Secrets()
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        secrets.merge(paths.secrets)
    secrets.add(credentials.secrets_in(guest_copy(paths, credentials, unlock=True)))
    return secrets.login_only()


def _may_hold_a_newer_login(paths: RunPaths, credentials: Credentials) -> bool:
    if not (copy := guest_copy(paths, credentials, unlock=True)):
        return False
    try:
        theirs = credentials.parse(copy)
        return theirs.can_refresh and theirs.fingerprint != credentials.read(credentials.host_file()).fingerprint
    except (ValueError, Refusal):
        return True
