"""Phase, for `continue --onto`: merging the work onto another commit, and seeing that its conflicts get resolved."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.models import Conflict
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.preflight.request import Onto
from runner.text import one_line, some_of, storable
from runner.workspace.git import Git, GitError
from runner.workspace.partial_clone import fetch_checkout, fetch_outside_checkout, fetch_renames
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.message import commit_message, with_trailer
from runner.workspace.saving.snapshot import changes, with_entries
from runner.workspace.trial_merge import MOVED_ASIDE, THEIRS, TrialMerge, copy_objects, is_ancestor
from runner.workspace.user_repo.repository import Repository

_MARKER = re.compile(rb"^(?:<{7,}|>{7,}|\|{7,})(?: |\r?$)", re.MULTILINE)
_DIVIDER = re.compile(rb"^={7}\r?$", re.MULTILINE)
_MOST_NAMED = 100


@dataclass(frozen=True)
class Merge:
    commit: str
    """In the user's repository. After a conflict, its files hold the markers."""
    conflicts: list[Conflict]
    """With those that an earlier run has left unresolved."""
    messages: list[str]


def merge(context: Context) -> Merge | None:
    """``None`` for any other run. Raises `Halt` where the ref has all of the work already."""
    parent = context.plan.parent
    source = context.plan.source
    if not (parent and parent.onto and source.root):
        return None
    context.enter("merge")
    repository = Repository.find(source.root)
    sides = [parent.base_commit, parent.result_commit]
    versions = [parent.onto.earlier_base, *sides]
    if source.partial:
        _fetch_for_merge(context.workspace, *versions)
    _warn_of_commits_left_out(context, repository.git, parent.onto, parent.base_commit)
    with tempfile.TemporaryDirectory(prefix="spare-merge-", dir=context.paths.private) as folder:
        trial = TrialMerge(repository, Path(folder))
        merged = trial.merge(*versions)
        if not (parent.onto.has_task or merged.conflicts) and not changes(
            trial.git, parent.base_commit, str(merged.tree)
        ):
            raise Halt(Outcome.NO_CHANGE, f"{one_line(parent.onto.ref)} has all of this work already")
        message = commit_message(parent.title, parent.summary, parent.first_task or parent.task)
        # What only the earlier base has, such as a snapshot, is not in this tree. As history, it would count as undone.
        parents = sides if is_ancestor(trial.git, parent.onto.earlier_base, parent.base_commit) else sides[:1]
        commit = context.workspace.commit(
            trial.git, str(merged.tree or merged.with_markers), parents, with_trailer(message, context.id)
        )
        copy_objects(trial.git, repository, commit, parent.base_commit)
        conflicts = {storable(path): _conflict(trial.git, path, versions) for path in merged.conflicts}
    earlier = {conflict.path: conflict for conflict in parent.conflicts}
    return Merge(commit, list((conflicts | earlier).values()), merged.messages)


def _warn_of_commits_left_out(context: Context, git: Git, onto: Onto, commit: str) -> None:
    """Only what follows the earlier base is the work. That base may be a pull request's branch, with more of it."""
    options = ("--format=%s", "--no-show-signature", "--no-merges", f"--max-count={_MOST_NAMED}")
    subjects = git.text("log", *options, onto.recorded_base, f"^{commit}", "--").splitlines()
    if subjects:
        ref = one_line(onto.ref)
        context.warn(f"{ref} lacks these commits beneath the work, and they stay behind: {some_of(subjects)}")


def briefing(context: Context, conflicts: Sequence[Conflict], messages: Sequence[str]) -> str | None:
    parent = context.plan.parent
    parts = []
    if parent and parent.onto:
        parts.append(
            f"The host has merged the work so far onto {parent.onto.ref}, which is the commit {parent.base_commit}. "
            "Files may have changed since you saw them, and your result is now compared with that commit."
        )
    if conflicts:
        parts.append(
            "Resolve the conflicts in these files, so that what both sides meant is kept. In the markers, HEAD is the "
            f"newer code, and {THEIRS} is the work so far. The markers are committed, so there is no merge to finish "
            "or abort: edit the files. The run fails if one of them still holds a marker, or if a file that git "
            "moved aside is still under that name."
        )
        listed = [*(conflict.path for conflict in conflicts[:_MOST_NAMED]), *messages[:_MOST_NAMED]]
        parts.append("\n".join(f"- {one_line(line, 600)}" for line in listed))
    return "\n\n".join(parts) or None


def count_as_agents(context: Context, conflicts: Sequence[Conflict], start: str, after_setup: str) -> str:
    """The tree after set-up, without its changes to these paths: a package manager may resolve its own lock file."""
    git = context.workspace.staging
    paths = {conflict.path for conflict in conflicts}
    undone = {path: change.old for path, change in changes(git, start, after_setup).items() if storable(path) in paths}
    return with_entries(git, context.workspace.staging_dir / "conflicts.index", after_setup, undone)


def markers_left(context: Context, conflicts: Sequence[Conflict], base: str, commit: str) -> Halt | None:
    git = context.workspace.staging
    blobs = {storable(path): change.new_id for path, change in changes(git, base, commit).items()} if conflicts else {}
    left = []
    for conflict in conflicts:
        content = _content(git, blobs[conflict.path]) if conflict.path in blobs else b""
        if _count(_MARKER, content) > conflict.own_markers or _count(_DIVIDER, content) > conflict.own_dividers:
            left.append(conflict.path)
    aside = [name for conflict in conflicts for ending in MOVED_ASIDE if (name := conflict.path + ending) in blobs]
    found = {"conflict markers are left in": left, "the merge moved these aside, and they are still there:": aside}
    safe_name = context.secrets.safe_name
    reasons = [f"{words} {some_of(list(map(safe_name, paths)))}" for words, paths in found.items() if paths]
    return Halt(Outcome.CHECKS_FAILED, "; ".join(reasons), code="conflict_markers") if reasons else None


def _fetch_for_merge(workspace: Workspace, base: str, ours: str, theirs: str) -> None:
    for commit in (base, ours, theirs):
        fetch_checkout(workspace, commit)
    git = workspace.git
    by_us = changes(git, base, ours)
    by_both = sorted(by_us.keys() & changes(git, base, theirs).keys())
    for commit in (base, ours, theirs):
        fetch_outside_checkout(workspace, commit, by_both)
    if any(by_us[path].status == "D" for path in by_both):
        fetch_renames(workspace, base, ours)


def _conflict(git: Git, path: str, versions: Sequence[str]) -> Conflict:
    contents = [_content(git, f"{commit}:{path}") for commit in versions]

    def own(pattern: re.Pattern[bytes]) -> int:
        """What both sides have from their base is in the merged file only once."""
        base, ours, theirs = (_count(pattern, content) for content in contents)
        return max(ours, theirs, ours + theirs - base)

    return Conflict(path=storable(path), own_markers=own(_MARKER), own_dividers=own(_DIVIDER))


def _content(git: Git, name: str) -> bytes:
    try:
        return git.run("cat-file", "blob", name)
    except GitError:  # it is deleted there, or no file
        return b""


def _count(pattern: re.Pattern[bytes], content: bytes) -> int:
    return sum(1 for _ in pattern.finditer(content))
