"""A commit's files, read as text that nobody runs."""

import os
import posixpath
from collections.abc import Iterator
from functools import cached_property

from runner.units import KIB
from runner.workspace.git import Git, GitError
from runner.workspace.index import GITLINK, LINK
from runner.workspace.saving.fsck import TreeEntry
from runner.workspace.setup_cache.setup_inputs import CommitFiles, parents_of

TEXT_LIMIT = 256 * KIB
_MOST_HOPS = 10


class Files:
    def __init__(self, git: Git, commit: str) -> None:
        self.commit = commit
        self._git = git
        self._texts: dict[str, str] = {}

    @cached_property
    def entries(self) -> dict[str, TreeEntry]:
        listed = CommitFiles.of(self._git, self.commit).entries
        return {path: TreeEntry(*details.split()[::2]) for path, details in listed.items()}

    @cached_property
    def folders(self) -> set[str]:
        innermost = {posixpath.dirname(path) for path in self.entries} - {""}
        return {".", *innermost, *(parent for folder in innermost for parent in parents_of(folder))}

    def __contains__(self, path: str) -> bool:
        return path in self.entries

    def named(self, *names: str) -> list[str]:
        return [path for path in self.entries if path.rpartition("/")[2] in names]

    def is_link(self, path: str) -> bool:
        return path in self and self.entries[path].mode == LINK

    def through_links(self, path: str) -> Iterator[str]:
        """The path, and each one that it leads on to."""
        for _ in range(_MOST_HOPS):
            yield path
            if not self.is_link(path):
                return
            path = joined(posixpath.dirname(path), self.text(path))

    def text(self, path: str) -> str:
        """At most `TEXT_LIMIT` of it, and nothing for a file that is absent."""
        if path not in self or self.entries[path].mode == GITLINK:
            return ""
        if path not in self._texts:
            self._texts[path] = os.fsdecode(self._start_of(self.entries[path].id))
        return self._texts[path]

    def is_cut(self, path: str) -> bool:
        return len(os.fsencode(self.text(path))) >= TEXT_LIMIT

    def _start_of(self, blob: str) -> bytes:
        start = bytearray()
        try:
            self._git.run("cat-file", "blob", blob, sink=lambda chunk: start.extend(chunk[: TEXT_LIMIT - len(start)]))
        except GitError:  # a partial clone has not fetched it, so no guest has it either
            return b""
        return bytes(start)


def joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
