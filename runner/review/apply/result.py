"""Whether a run has a result that `apply` or `pr` can take."""

from runner.errors import Refusal
from runner.models import RunRecord
from runner.outcomes import State
from runner.text import one_line
from runner.workspace.git import git_version
from runner.workspace.saving.stored_result import StoredResult, not_finished


def result_to_take(record: RunRecord, command: str, *, allow_failed: bool) -> StoredResult:
    run_id = record.id
    if record.kind != "task":
        raise Refusal("no_result", f"run {run_id} ran no agent, so it has no result", "runner ls")
    result = StoredResult.of(record)
    if record.state != State.FINISHED:
        raise not_finished(record)
    if record.workspace == "directory":
        message = f"run {run_id} worked in place, so its edits are in {record.repo} already"
        raise Refusal("nothing_to_apply", message, f"runner diff {run_id}")
    if record.workspace == "scratch":
        message = f"run {run_id} started from an empty folder, so it belongs to no repository"
        raise Refusal("wrong_repository", message, f"runner diff {run_id} --raw | git apply")
    if not record.changed_files:
        raise Refusal("nothing_to_apply", f"run {run_id} changed nothing", f"runner show {run_id}")
    if record.exit_code != 0 and not allow_failed:
        message = f"run {run_id} ended as {record.outcome}: {one_line(record.reason or '', 300)}"
        raise Refusal("result_failed", message, f"to take it all the same: runner {command} {run_id} --allow-failed")
    git_version()
    if not result.exists():
        fix = f"runner diff {run_id} --raw | git apply"
        raise Refusal("result_gone", f"{result.git_dir} no longer holds the result of run {run_id}", fix)
    return result
