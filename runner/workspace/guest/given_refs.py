"""The user's branches and tags that a guest finds in its git directory."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from runner.files import remove_tree
from runner.guest_tree import GuestTree
from runner.workspace.git import Git, GitError, lines
from runner.workspace.private_git import write_git_dir, write_refs
from runner.workspace.run_workspace import Workspace
from runner.workspace.source import branch_name
from runner.workspace.user_repo.provenance import RESULT_ENTRY

MERGE_BASE = "refs/merge-base"
# Names that say nothing of what the user is working on.
_MAIN_LINES = ("main", "master", "trunk", "develop")
_USUAL_PLACES = ("refs/heads", "refs/remotes/origin", "refs/remotes/upstream")
_REFLOGS_AT_ONCE = 500  # for each entry, git looks at every reflog that it walks


@dataclass(frozen=True)
class Refs:
    tips: dict[str, str] = field(default_factory=dict)
    symbolic: dict[str, str] = field(default_factory=dict)
    """Such as `origin/HEAD`, each with the ref that it stands for."""

    def write(self, git_dir: Path) -> None:
        write_refs(git_dir, dict(sorted(self.tips.items())))
        for name, target in self.symbolic.items():
            if target in self.tips:
                GuestTree(git_dir).write(name, os.fsencode(f"ref: {target}\n"))


def note_users_refs(workspace: Workspace) -> None:
    """All of a run's guests get the same, and saving knows what they were, however the user's move meanwhile."""
    _note(workspace).write_bytes(_listing(workspace))


def users_refs(workspace: Workspace) -> Refs:
    """As the run found them, without the branches of other runs."""
    note = _note(workspace)
    listing = note.read_bytes() if note.exists() else _listing(workspace)  # an earlier release noted none
    refs = Refs()
    for name, tip, target in (row.split(" ") for row in os.fsdecode(listing).split("\n") if row):
        if target:
            refs.symbolic[name] = target
        elif not workspace.source.is_named_for_a_run(name):
            refs.tips[name] = tip
    return refs


def refs_for_cache_key(workspace: Workspace) -> dict[str, str]:
    """Without the results that `--branch` named, or each such run would outdate what the one before it stored."""
    tips = users_refs(workspace).tips
    results = _result_branches(workspace.git, [name for name in tips if name.startswith("refs/heads/")])
    return {name: tip for name, tip in tips.items() if name not in results}


def _result_branches(git: Git, branches: list[str]) -> set[str]:
    """Those that were last moved by a run."""
    walk = ("log", "--walk-reflogs", "--ignore-missing", "--stdin", "--grep-reflog=^runner: ")
    rows = []
    for first in range(0, len(branches), _REFLOGS_AT_ONCE):
        some = lines(branches[first : first + _REFLOGS_AT_ONCE])
        with contextlib.suppress(GitError):
            rows += git.text(*walk, "--no-show-signature", "--format=%gD %gs", stdin=some).split("\n")
    entries = (row.partition("@{0} ") for row in rows)
    return {name for name, _, subject in entries if RESULT_ENTRY.match(subject)}


def refs_within(workspace: Workspace, commit: str, against: str | None, scratch: Path) -> Refs:
    """For a stranger's code: the tags that it reaches, and the main lines, each cut back to its merge base with it.

    ``against`` is a further branch that the user has named.
    """
    users = users_refs(workspace)
    defaults = {name: users.symbolic[name] for place in _USUAL_PLACES if (name := f"{place}/HEAD") in users.symbolic}
    names = (*_MAIN_LINES, *map(branch_name, defaults.values()))
    wanted = {against, *(f"{place}/{name}" for place in _USUAL_PLACES for name in names)}
    branches = {name: tip for name, tip in users.tips.items() if name in wanted and not _is_tag(name)}
    merge_bases = {tip: workspace.staging.attempt("merge-base", tip, commit) for tip in set(branches.values())}
    cut_back = {name: merge_base for name, tip in branches.items() if (merge_base := merge_bases[tip])}
    return Refs(cut_back | _reached_tags(workspace, users, commit, scratch), defaults)


def _reached_tags(workspace: Workspace, users: Refs, commit: str, scratch: Path) -> dict[str, str]:
    tags = {name: tip for name, tip in users.tips.items() if _is_tag(name)}
    if not tags:
        return {}
    # The commit may be one that only the staging repository has.
    write_git_dir(scratch, workspace.source, borrows=[workspace.staging_dir / "objects"])
    write_refs(scratch, tags)
    reached = Git.at(scratch).text("for-each-ref", "--format=%(refname)", f"--merged={commit}")
    remove_tree(scratch)
    return {name: tags[name] for name in reached.split("\n") if name}


def _is_tag(ref: str) -> bool:
    return ref.startswith("refs/tags/")


def _note(workspace: Workspace) -> Path:
    return workspace.staging_dir / "users-refs"


def _listing(workspace: Workspace) -> bytes:
    if workspace.source.kind != "worktree":
        return b""
    places = ("refs/heads", "refs/remotes", "refs/tags")
    return workspace.git.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *places)
