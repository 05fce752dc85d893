"""The commits that are to be made, worked out before the checkout is touched."""

from dataclasses import dataclass, field
from pathlib import Path

from runner.models import RunRecord
from runner.review.apply.filters import unfiltered_versions
from runner.text import printable
from runner.workspace.git import Git
from runner.workspace.saving.message import TRAILER, commit_message
from runner.workspace.saving.snapshot import Change, changes
from runner.workspace.saving.stored_result import StoredResult
from runner.workspace.trial_merge import TrialMerge, copy_objects
from runner.workspace.user_repo.repository import Repository

_MOST_COMMITS = 100


@dataclass(frozen=True)
class PlannedCommit:
    tree: str
    """With the agent's files as it wrote them, before any filter."""
    message: str
    paths: dict[str, Change]


@dataclass
class CommitPlan:
    onto: str
    original: str
    """The last commit before the run that holds nothing but what the user's git stored."""
    filtered: set[str]
    """The paths that the run found to be under a git filter."""
    commits: list[PlannedCommit] = field(default_factory=list)
    merged: str = ""
    """A commit on no branch that holds the final tree."""
    conflicts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unreviewed: set[str] = field(default_factory=set)
    """Paths that ``onto`` has from an agent or a stranger, and that the checkout has not taken."""

    @property
    def touched(self) -> set[str]:
        """More than the result changes: one commit can add a file that the next removes."""
        return {path for planned in self.commits for path in planned.paths}


def plan_commits(
    repository: Repository, folder: Path, record: RunRecord, *, onto: str, since: str, message: str | None
) -> CommitPlan:
    """With a ``message``, there is one commit. Otherwise there is one for each of the agent's."""
    stored = StoredResult.of(record)
    result = stored.commit
    plan = CommitPlan(
        onto,
        original=stored.base + ("^" if record.base_is_snapshot else ""),
        filtered={flag.path for flag in record.flagged_files if flag.kind == "filtered"},
    )
    trial = TrialMerge(repository, folder)
    versions = unfiltered_versions(repository, onto, since, result)
    ours = trial.with_changes(onto, versions) if versions else onto
    plan.merged = ours
    final = trial.merge(since, ours, result)
    plan.conflicts = final.conflicts
    if not final.tree or not changes(trial.git, ours, final.tree):
        return plan
    if not message and (record.conflicts or _has_merged_base(trial.git, since, stored)):
        message = squashed_message(record)
    commits = [result] if message else _line_of_commits(trial.git, since, result)
    if not commits:
        commits = [result]
        message = squashed_message(record)
        plan.warnings.append("the agent's commits are too many, or do not follow from the base: they become one")
    for commit in commits:
        tree = final.tree if commit == result else trial.merge(since, ours, commit).tree
        if not tree:
            plan.warnings.append(f"commit {commit[:10]} conflicts on its own, so it is joined with the next")
        elif paths := changes(trial.git, plan.merged, tree):
            text = message or trial.git.text("log", "-1", "--format=%B", commit)
            plan.commits.append(PlannedCommit(tree, _with_trailer(trial.git, text, record.id), paths))
            plan.merged = trial.commit(tree, plan.merged)
    copy_objects(trial.git, repository, plan.merged, onto)
    return plan


def squashed_message(record: RunRecord) -> str:
    return commit_message(record.title, record.summary, record.first_task or record.task)


def _has_merged_base(git: Git, since: str, result: StoredResult) -> bool:
    """As after `--onto`. The earlier commits then belong to another base, and the merge can hold conflict markers."""
    return result.base in git.text("rev-list", "--merges", "--parents", f"{since}..{result.commit}").split()


def _line_of_commits(git: Git, since: str, result: str) -> list[str]:
    """Oldest first. Empty where they are too many, or do not follow from ``since``."""
    commits = git.text("rev-list", "--reverse", "--first-parent", f"{since}..{result}").split()
    if not 0 < len(commits) <= _MOST_COMMITS:
        return []
    return commits if git.attempt("rev-parse", "--verify", "--quiet", f"{commits[0]}^") == since else []


def _with_trailer(git: Git, message: str, run_id: str) -> str:
    text = printable(message).strip() or f"Apply run {run_id}"
    options = ("--no-divider", "--if-exists=addIfDifferent", f"--trailer={TRAILER}: {run_id}")
    return git.text("interpret-trailers", *options, stdin=f"{text}\n".encode())
