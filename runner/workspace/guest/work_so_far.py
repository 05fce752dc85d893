"""The tree of a guest that is still at work, without disturbing it or the run.

Git must not be let into those files, since the guest could swap a folder for a link to the host's at any moment.
So what has changed is copied out through `GuestTree`, and git sees only the copy.
"""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from runner.guest_tree import Entry, GuestTree
from runner.units import MIB
from runner.workspace.git import Git, nul_joined
from runner.workspace.index import checked_out_files
from runner.workspace.private_git import write_git_dir
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.path_rules import is_at_or_below, is_dot_git, is_too_long
from runner.workspace.saving.snapshot import changes, ignored_among, with_entries
from runner.workspace.setup_cache.setup_inputs import parents_of
from runner.workspace.worktree.checkout import retry_unconverted

_FILE_LIMIT = 8 * MIB
_TOTAL_LIMIT = 128 * MIB
_MOST_FILES = 10_000
_MOST_LEVELS = 64


class WorkSoFar:
    """``folder`` is empty, and holds the copy and its objects. ``left_alone`` are the submodules and the overlays."""

    def __init__(self, workspace: Workspace, folder: Path, left_alone: Collection[str]) -> None:
        self.left_out: list[str] = []
        """Changed files that are too large or too many to copy."""
        self._workspace = workspace
        self._left_alone = left_alone
        self._files = GuestTree(workspace.tree)
        (folder / "copy").mkdir()
        self._copy = GuestTree(folder / "copy")
        write_git_dir(folder / "git", workspace.source, borrows=[workspace.staging_dir / "objects"])
        self.git = Git.at(folder / "git").on(folder / "copy", folder / "index")
        self._room = _TOTAL_LIMIT
        self._copied: list[str] = []

    def tree(self, start: str, after_setup: str | None) -> str:
        """``start``, with the agent's changes but not those of set-up."""
        git = self.git
        workspace = self._workspace
        tracked = checked_out_files(workspace.staging.on(workspace.staging_dir, workspace.base_index))
        present = self._copy_changes(tracked)
        deleted = [path for path in tracked - present if not is_at_or_below(path, self._left_alone)]
        git.run("read-tree", "--no-sparse-checkout", after_setup or start)
        git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(deleted))

        def add_copies() -> str:
            git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=nul_joined(self._copied))
            return git.text("write-tree", "--missing-ok")

        tree = retry_unconverted(git, add_copies)
        if not after_setup:
            return tree
        by_agent = {path: change.new for path, change in changes(git, after_setup, tree).items()}
        return with_entries(git, self._copy.root.with_name("final.index"), start, by_agent)

    def _copy_changes(self, tracked: set[str]) -> set[str]:
        """Level by level, so that git can say from the copied ignore files which folders to pass over."""
        checked_out_at = self._workspace.base_index.stat().st_mtime_ns
        known = tracked | {folder for path in tracked for folder in parents_of(path)}
        present = set()
        folders = ["."]
        for _ in range(_MOST_LEVELS):
            entries = [entry for folder in folders for entry in self._entries(folder)]
            for entry in entries:
                if entry.name in (".gitignore", ".gitattributes") and entry.is_file:
                    self._take(entry)
            unknown = [
                f"{entry.path}/" if entry.is_folder else entry.path for entry in entries if entry.path not in known
            ]
            ignored = {path.removesuffix("/") for path in ignored_among(self.git, unknown)}
            entries = [entry for entry in entries if entry.path not in ignored]
            for entry in (entry for entry in entries if not entry.is_folder):
                present.add(entry.path)
                # No guest can set a change time.
                if entry.path not in tracked or entry.stat.st_ctime_ns >= checked_out_at:
                    (self._copied if self._take(entry) else self.left_out).append(entry.path)
            if not (folders := [entry.path for entry in entries if entry.is_folder]):
                break
        return present

    def _entries(self, folder: str) -> Iterator[Entry]:
        never = self._workspace.source.included
        with contextlib.suppress(OSError):  # the guest has removed or closed it
            for entry in self._files.entries(folder):
                is_fit = not (entry.is_special or is_dot_git(entry.name) or is_too_long(entry.path))
                if is_fit and entry.path not in never and entry.path not in self._left_alone:
                    yield entry

    def _take(self, entry: Entry) -> bool:
        if entry.stat.st_size > min(_FILE_LIMIT, self._room) or len(self._copied) >= _MOST_FILES:
            return False
        try:
            if entry.is_link:
                self._copy.make_link(entry.path, self._files.read_link(entry.path))
                return True
            with self._files.open(entry.path) as stream:
                content = stream.read(_FILE_LIMIT)
            self._copy.write(entry.path, content, mode=0o755 if entry.stat.st_mode & 0o100 else 0o644)
        except OSError:
            return False
        self._room -= len(content)
        return True
