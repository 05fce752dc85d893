"""Making the request for a run that goes on from an earlier one's result, or checks it again."""

import contextlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.agents import registry
from runner.config.settings import DECLARATIONS, Settings, keys_for
from runner.config.validation import validated
from runner.errors import Refusal, RunnerError
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.preflight.request import Onto, ParentRun, Request, SavedFlags
from runner.runs.starting_point import starting_point
from runner.store.home import Home
from runner.store.records import load_record
from runner.text import one_line, storable
from runner.workspace.saving.stored_result import StoredResult
from runner.workspace.user_repo.repository import Repository


def follow_up(
    home: Home, caller: Path, record: RunRecord, task: str, flags: dict[str, Any], branch: str | None, trusted: bool
) -> Request:
    """What was typed for the earlier run holds again, unless ``flags`` replace it. Config files are read anew.

    The run starts where the earlier one did, but the paths in ``flags`` are relative to the ``caller``'s folder.
    """
    if record.state is not State.FINISHED:
        fix = f"runner {'wait' if record.state is State.RUNNING else 'diagnose'} {record.id}"
        raise Refusal("not_finished", f"run {record.id} is {record.state}", fix)
    if record.kind != "task" or not (record.result_commit and record.base_commit):
        raise Refusal("no_result", f"run {record.id} left no work to go on from", 'runner start "your task"')
    root = Path(str(record.git_dir if record.workspace == "scratch" else record.repo))
    if not root.is_dir():
        raise Refusal("no_result", f"{root}, which held the result of run {record.id}, is gone", "runner ls --all")
    saved = SavedFlags.read(home.run(record.id).evidence)
    cwd = root / saved.subfolder
    checked = validated(Settings, {key: value for key, value in flags.items() if value is not None}, "flag", caller)
    flags = flags | {key: value for key, value in checked.items() if DECLARATIONS[key].is_path}
    speaker = _last_with_a_turn(home, record)
    return Request(
        task,
        cwd if cwd.is_dir() else root,
        saved.again(flags, trusted=record.trusted or trusted),
        branch=branch,
        agent=record.agent,
        workspace=root if record.workspace == "directory" else None,
        scratch=record.workspace == "scratch",
        trusted=trusted,
        trusted_config=saved.trusted_config,
        # The result of a stranger's code is on a branch of the user's now, and must not pass for their own.
        untrusted=not record.trusted and not trusted,
        delegated_checks=[] if "verify" in flags else saved.delegated_checks,
        parent=ParentRun(
            id=record.id,
            task=record.task,
            started_from=Path(record.started_from) if record.started_from else None,
            title=record.title,
            summary=record.summary,
            first_task=record.first_task,
            handoff=record.handoff,
            conflicts=[] if _has_resolved_conflicts(record) else record.conflicts,
            conversation_run=speaker.id,
            conversation_agent=speaker.agent,
            base_commit=record.base_commit,
            base_is_snapshot=record.base_is_snapshot,
            result_commit=record.result_commit,
            succeeded=record.exit_code == 0,
            conversation_id=speaker.attempts[-1].thread_id if speaker.attempts else None,
            conversation_usage=record.thread_usage,
            left_behind=[flag.path for flag in record.flagged_files if flag.path not in record.changed_files],
        ),
    )


def onto(request: Request, record: RunRecord, ref: str) -> Request:
    """The same follow-up, on the work as it is once merged with ``ref``. Its task may be empty."""
    if record.workspace != "worktree":
        raise Refusal("no_repository", f"run {record.id} has no branch in your repository", "leave out --onto")
    if not request.task and not _is_handed_off(record):
        fix = f'give a task too: runner continue {record.id} --onto {shlex.quote(ref)} "finish the work"'
        raise Refusal("work_not_done", f"run {record.id} ended as {record.outcome}, before the work was done", fix)
    repository = Repository.find(request.cwd)
    commit = repository.commit_of(ref) if ref else None
    if not commit:
        raise Refusal("bad_base", f"--onto {one_line(ref)} names no commit", "check its spelling, or fetch it")
    parent = request.parent
    assert parent
    home = Home(Path(record.run_dir).parent.parent)
    move = Onto(
        ref=ref,
        recorded_base=parent.base_commit,
        earlier_base=starting_point(home, repository.git, record, StoredResult.of(record), commit),
        has_task=bool(request.task),
    )
    parent = parent.model_copy(update={"base_commit": commit, "base_is_snapshot": False, "onto": move})
    return replace(request, task=request.task or storable(f"Bring the work up to date with {ref}"), parent=parent)


def _is_handed_off(record: RunRecord) -> bool:
    if record.handoff:
        return record.handoff.status == "done" and record.outcome is not Outcome.HANDOFF_INVALID
    # An agent that needs no handoff says that it is done by its exit code, and only then is its work checked.
    was_judged = record.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.CHECKS_FAILED)
    return was_judged and not registry.load(record.agent).traits.needs_handoff


def _has_resolved_conflicts(record: RunRecord) -> bool:
    """No check runs on a result that is handed off with markers."""
    return not record.exit_code or (bool(record.checks) and _is_handed_off(record))


def _last_with_a_turn(home: Home, record: RunRecord) -> RunRecord:
    with contextlib.suppress(RunnerError):  # its evidence was cleaned away
        while record.onto and record.continued_from and not record.attempts:
            record = load_record(home.run(record.continued_from))
    return record


def verify_again(home: Home, caller: Path, record: RunRecord, flags: dict[str, Any], trusted: bool) -> Request:
    """The run's own checks are the ones to pass, whatever runner.toml says by now, unless ``flags`` name others."""
    request = follow_up(home, caller, record, f"Verify run {record.id}", flags, None, trusted)
    carried = {key: value for key, value in request.flags.items() if key in keys_for("verify")}
    request = replace(request, flags=carried, kind="check", warm=True, becomes_last=False)
    if "verify" in flags or not record.verify_commands:
        return request
    return replace(request, flags=carried | {"verify": record.verify_commands}, verify_folder=record.verify_folder)
