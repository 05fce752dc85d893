"""Making the request for a run that goes on from an earlier one's result, or checks it again."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.config.settings import DECLARATIONS, Settings, keys_for
from runner.config.validation import validated
from runner.errors import Refusal
from runner.models import RunRecord
from runner.outcomes import State
from runner.preflight.request import ParentRun, Request, SavedFlags
from runner.store.home import Home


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
            title=record.title,
            first_task=record.first_task,
            summary=record.handoff.summary if record.handoff else None,
            base_commit=record.base_commit,
            base_is_snapshot=record.base_is_snapshot,
            result_commit=record.result_commit,
            succeeded=record.exit_code == 0,
            conversation_id=record.attempts[-1].thread_id if record.attempts else None,
            conversation_usage=record.thread_usage,
            left_behind=[flag.path for flag in record.flagged_files if flag.path not in record.changed_files],
        ),
    )


def verify_again(home: Home, caller: Path, record: RunRecord, flags: dict[str, Any], trusted: bool) -> Request:
    """The run's own checks are the ones to pass, whatever runner.toml says by now, unless ``flags`` name others."""
    request = follow_up(home, caller, record, f"Verify run {record.id}", flags, None, trusted)
    carried = {key: value for key, value in request.flags.items() if key in keys_for("verify")}
    request = replace(request, flags=carried, kind="check", warm=True, becomes_last=False)
    if "verify" in flags or not record.verify_commands:
        return request
    return replace(request, flags=carried | {"verify": record.verify_commands}, verify_folder=record.verify_folder)
