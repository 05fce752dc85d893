"""The commits that are to be made, worked out before the checkout is touched."""

from dataclasses import dataclass, field
from pathlib import Path

from runner.errors import RunnerError
from runner.models import RunRecord
from runner.review.apply.filters import unfiltered_twins
from runner.store.home import Home
from runner.store.records import load_record
from runner.text import one_line, printable
from runner.workspace.git import Git
from runner.workspace.repository import Repository
from runner.workspace.snapshot import Change, changes
from runner.workspace.stored_result import StoredResult
from runner.workspace.trial_merge import TrialMerge, hand_over

TRAILER = "Sandboxed-Run"
_MOST_COMMITS = 100


@dataclass(frozen=True)
class Step:
    tree: str
    """With the agent's files as it wrote them, before any filter."""
    message: str
    paths: dict[str, Change]


@dataclass
class Steps:
    onto: str
    original: str
    """The last commit before the run that holds nothing but what the user's git stored."""
    filtered: set[str]
    """The paths that the run found to be under a git filter."""
    steps: list[Step] = field(default_factory=list)
    merged: str = ""
    """A commit on no branch that holds the final tree."""
    conflicts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def touched(self) -> set[str]:
        """More than the result changes: one commit can add a file that the next removes."""
        return {path for step in self.steps for path in step.paths}


def work_out(
    repository: Repository, folder: Path, record: RunRecord, *, onto: str, since: str, message: str | None
) -> Steps:
    """With a ``message``, there is one commit. Otherwise there is one for each of the agent's."""
    stored = StoredResult.of(record)
    result = stored.commit
    found = Steps(
        onto,
        original=stored.base + ("^" if record.base_is_snapshot else ""),
        filtered={flag.path for flag in record.flagged_files if flag.kind == "filtered"},
    )
    trial = TrialMerge(repository, folder)
    twins = unfiltered_twins(repository, onto, since, result)
    ours = found.merged = trial.with_changes(onto, twins) if twins else onto
    final = trial.merge(since, ours, result)
    found.conflicts = final.conflicts
    if not final.tree or not changes(trial.git, ours, final.tree):
        return found
    commits = [result] if message else _line_of_commits(trial.git, since, result)
    if not commits:
        commits = [result]
        message = squashed_message(record)
        found.warnings.append("the agent's commits are too many, or do not follow from the base: they become one")
    for commit in commits:
        tree = final.tree if commit == result else trial.merge(since, ours, commit).tree
        if not tree:
            found.warnings.append(f"commit {commit[:10]} conflicts on its own, so it is joined with the next")
        elif paths := changes(trial.git, found.merged, tree):
            text = message or trial.git.text("log", "-1", "--format=%B", commit)
            found.steps.append(Step(tree, _with_trailer(trial.git, text, record.id), paths))
            found.merged = trial.commit(tree, found.merged)
    hand_over(trial.git, repository, found.merged, onto)
    return found


def starting_point(home: Home, git: Git, record: RunRecord, result: StoredResult, head: str) -> str:
    """The base, unless the branch has part of the work already: merged by hand, or applied from an earlier run."""
    since = result.base
    shared = git.attempt("merge-base", head, result.commit)
    if shared and _is_ancestor(git, since, shared):
        since = shared
    seen = {record.id}
    while (earlier := record.continued_from) and earlier not in seen:
        seen.add(earlier)
        try:
            record = load_record(home.run(earlier))
        except RunnerError:
            break  # its evidence was cleaned away
        commit = record.result_commit
        search = ("rev-list", "-1", f"--grep=^{TRAILER}: {earlier}$", head, f"^{since}")
        if commit and _is_ancestor(git, since, commit) and git.text(*search):
            return commit
    return since


def squashed_message(record: RunRecord) -> str:
    subject = one_line(record.task.partition("\n")[0], 72)
    return f"{subject}\n\n{record.handoff.summary[:4000]}" if record.handoff else subject


def _is_ancestor(git: Git, older: str, newer: str) -> bool:
    return git.attempt("merge-base", "--is-ancestor", older, newer) is not None


def _line_of_commits(git: Git, since: str, result: str) -> list[str]:
    listing = git.text("rev-list", "--reverse", "--first-parent", "--parents", f"{since}..{result}")
    rows = [row.split() for row in listing.split("\n") if row]
    return [row[0] for row in rows] if 0 < len(rows) <= _MOST_COMMITS and rows[0][1:2] == [since] else []


def _with_trailer(git: Git, message: str, run_id: str) -> str:
    text = printable(message).strip() or f"Apply run {run_id}"
    options = ("--no-divider", "--if-exists=addIfDifferent", f"--trailer={TRAILER}: {run_id}")
    return git.text("interpret-trailers", *options, stdin=f"{text}\n".encode())
