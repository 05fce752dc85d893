"""A run's result, found again from its record."""

from dataclasses import dataclass
from pathlib import Path

from runner.errors import Refusal
from runner.models import RunRecord
from runner.outcomes import State
from runner.workspace.git import Git

PATCH_FILE = "result.patch"


@dataclass(frozen=True)
class StoredResult:
    git_dir: Path
    base: str
    commit: str

    @classmethod
    def of(cls, record: RunRecord) -> "StoredResult":
        run_id = record.id
        if record.git_dir and record.merge_base and record.result_commit:
            return cls(Path(record.git_dir), record.merge_base, record.result_commit)
        if record.kind != "task":
            raise Refusal("no_result", f"run {run_id} ran no agent, so it has no result", "runner ls")
        if record.git_dir and record.base_commit and record.result_commit:
            return cls(Path(record.git_dir), record.base_commit, record.result_commit)
        if record.state == State.FINISHED:
            message = f"run {run_id} ended as {record.outcome}, with no result"
            raise Refusal("no_result", message, f"runner show {run_id}")
        raise not_finished(record)

    def exists(self) -> bool:
        """False once the repository has moved, or git has collected the commit of a deleted branch."""
        commits = (f"{commit}^{{commit}}" for commit in (self.base, self.commit))
        return Git.at(self.git_dir).with_user_config().attempt("rev-parse", *commits) is not None


def not_finished(record: RunRecord) -> Refusal:
    fix = f"runner {'wait' if record.state == State.RUNNING else 'diagnose'} {record.id}"
    return Refusal("not_finished", f"run {record.id} is {record.state}, so its result is not final", fix)
