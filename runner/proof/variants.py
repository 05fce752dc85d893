"""Commits that mix the base and the result. They exist only in the run's staging repository."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping

from runner.proof.files import Files
from runner.proof.steering import TestChanges
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.fsck import TreeEntry
from runner.workspace.saving.snapshot import with_entries

_LOCK_FILE = re.compile(r"[^/]*\.lock[bd]?|[^/]*[-.]lock\.(json|ya?ml)|requirements[^/]*\.txt")


class Variants:
    def __init__(self, workspace: Workspace, base: Files, result: Files, changes: TestChanges) -> None:
        self._workspace = workspace
        self._base = base
        self._result = result
        self._changes = changes

    def with_base_tests(self) -> str:
        """The result, with the tests and all that steers the checks as they were on the base."""
        return self._commit(self._result.commit, self._base_steering() | self._from(self._base, self._changes.tests))

    def with_base_steering(self) -> str:
        return self._commit(self._result.commit, self._base_steering())

    def with_new_tests(self) -> str:
        """The base, with the result's tests and all that they need, apart from the code."""
        paths = self._changes.paths
        folders = set(map(posixpath.dirname, paths))
        # A manifest and its lock file must agree, or set-up refuses them.
        beside = (path for path in self._result.entries if posixpath.dirname(path) in folders)
        has_manifest = any(path.endswith(("package.json", ".toml")) for path in paths)
        locks = [path for path in beside if has_manifest and _LOCK_FILE.fullmatch(posixpath.basename(path))]
        return self._commit(self._base.commit, self._from(self._result, [*paths, *locks]))

    def with_files(self, commit: str, laid_over: Mapping[str, TreeEntry]) -> str:
        return self._commit(commit, laid_over)

    def blob_of(self, text: str) -> str:
        return self._workspace.staging.text("hash-object", "-w", "--stdin", stdin=os.fsencode(text))

    def _base_steering(self) -> dict[str, TreeEntry]:
        merged = {
            path: TreeEntry(self._result.entries[path].mode, self.blob_of(text))
            for path, text in self._changes.manifests.items()
        }
        return self._from(self._base, self._changes.steering) | merged

    def _from(self, files: Files, paths: Iterable[str]) -> dict[str, TreeEntry]:
        absent = TreeEntry("0", "0" * len(files.commit))
        return {path: files.entries.get(path, absent) for path in paths}

    def _commit(self, parent: str, entries: Mapping[str, TreeEntry]) -> str:
        """``parent`` itself, where nothing differs."""
        if not entries:
            return parent
        workspace = self._workspace
        git = workspace.staging
        removals_first = dict(sorted(entries.items(), key=lambda item: item[1].mode != "0"))
        tree = with_entries(git, workspace.staging_dir / "variant.index", parent, removals_first)
        if tree == git.text("rev-parse", f"{parent}^{{tree}}"):
            return parent
        return workspace.commit(git, tree, [parent], "Put tests in place\n")
