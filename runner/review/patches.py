"""A patch that git wrote, file by file. Git reads the names and the counts out of it, and the rest is for display."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runner.text import counted, printable, storable
from runner.workspace.git import Git, GitError

Status = Literal["added", "deleted", "modified", "renamed"]
LineKind = Literal["header", "hunk", "added", "removed", "context"]

# Git puts a mark before each line of content, so none can pass for one of these.
_FILE_START = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_HEADER_END = re.compile(rb"^(?=@@|GIT binary patch|Binary files )", re.MULTILINE)
_NEW_MODE = re.compile(rb"^new (?:file )?mode (\d+)$", re.MULTILINE)
_STATUSES: dict[bytes, Status] = {b"\nnew file ": "added", b"\ndeleted file ": "deleted", b"\nrename to ": "renamed"}
_KINDS: dict[str, LineKind] = {"@": "hunk", "+": "added", "-": "removed"}
_MODES = {"100644": "not executable", "100755": "executable", "120000": "link", "160000": "submodule"}


class Line(NamedTuple):
    kind: LineKind
    text: str


class NumberedLine(NamedTuple):
    kind: LineKind
    old_number: int | None
    new_number: int | None
    text: str


@dataclass
class FilePatch:
    path: str
    added: int = 0
    removed: int = 0
    binary: bool = False
    incomplete: bool = False
    """A stored patch was cut here, so its lines cannot be counted."""
    status: Status = "modified"
    old_path: str | None = None
    new_mode: str | None = None
    """Set when the file is new, or its mode changed."""
    lines: list[Line] = field(default_factory=list)
    """As git wrote them, without the line feed."""

    @property
    def name(self) -> str:
        """On one line, whatever the path holds."""
        return " → ".join(shown_path(path) for path in (self.old_path, self.path) if path)

    @property
    def remarks(self) -> list[str]:
        """What the changed lines do not show."""
        remarks: list[str] = [] if self.status == "modified" else [self.status]
        is_usual = self.status == "added" and self.new_mode == "100644"
        if self.new_mode in _MODES and not is_usual:
            remarks.append(_MODES[self.new_mode])
        if self.binary:
            remarks.append("binary")
        if self.incomplete:
            remarks.append("incomplete")
        return remarks

    def as_json(self) -> dict[str, Any]:
        return {
            "path": storable(self.path),
            "old_path": self.old_path and storable(self.old_path),
            "status": self.status,
            "binary": self.binary,
            "added": self.added,
            "removed": self.removed,
            "incomplete": self.incomplete,
        }


def shown_path(path: str) -> str:
    return printable(path.replace("\n", "\\n").replace("\t", "\\t"))


def split_patch(patch: bytes) -> list[FilePatch]:
    """It needs no repository, so a stored patch outlasts its commits."""
    _preamble, *sections = _FILE_START.split(patch)
    files = _read(sections)
    for file, section in zip(files, sections, strict=True):
        header = _header(section)
        file.status = next((status for mark, status in _STATUSES.items() if mark in header), "modified")
        if mode := _NEW_MODE.search(header):
            file.new_mode = mode[1].decode()
        body = _split_lines(section[len(header) :])
        file.lines = [Line("header", text) for text in _split_lines(header)]
        if file.binary:
            file.lines += [Line("header", text) for text in body[:1]]  # the rest is its encoded content
        else:
            file.lines += [Line(_KINDS.get(text[:1], "context"), text) for text in body]
    # Backwards, git lists the files in the opposite order, each under its old name.
    renamed = [(file, section) for file, section in zip(files, sections, strict=True) if file.status == "renamed"]
    undone = _numstat([_without_content(section) for _, section in renamed], "--reverse") or []
    for (file, _), before in zip(reversed(renamed), undone, strict=False):
        file.old_path = before.path
    return files


def _read(sections: Sequence[bytes]) -> list[FilePatch]:
    """Git refuses the whole of a patch that was cut or redacted in one place. Halving finds that place."""
    if (files := _numstat(sections)) is not None:
        return files
    if middle := len(sections) // 2:
        return _read(sections[:middle]) + _read(sections[middle:])
    (section,) = sections
    match _numstat([_without_content(section)]):
        case [named]:
            return [FilePatch(named.path, binary=b"\nGIT binary patch\n" in section, incomplete=True)]
        case _:
            return [FilePatch(_split_lines(section)[0], incomplete=True)]


def _numstat(sections: Sequence[bytes], *options: str) -> list[FilePatch] | None:
    """``None`` unless git reads each section as one file. With `--numstat`, nothing is applied."""
    if not sections:
        return []
    try:
        git = Git(Path("/"))  # in a repository's subfolder, it would leave out the files of the others
        rows = git.fields("apply", "--numstat", "-z", "--whitespace=nowarn", *options, stdin=b"".join(sections))
    except GitError:
        return None
    files = [
        FilePatch(path, binary=True) if added == "-" else FilePatch(path, int(added), int(removed))
        for added, removed, path in (row.split("\t", 2) for row in rows)
    ]
    return files if len(files) == len(sections) else None


def _header(section: bytes) -> bytes:
    return _HEADER_END.split(section, maxsplit=1)[0]


def _without_content(section: bytes) -> bytes:
    return _header(section) + b"Binary files a and b differ\n"


def _split_lines(data: bytes) -> list[str]:
    """Only a line feed ends a line."""
    return data.decode(errors="surrogateescape").removesuffix("\n").split("\n") if data else []


def numbered(lines: Iterable[Line]) -> Iterator[NumberedLine]:
    """The lines after the header, each with its number before and after the change."""
    old = new = 0
    for kind, text in lines:
        if kind == "hunk" and (start := re.match(r"@@ -(\d+)\S* \+(\d+)", text)):
            old = int(start[1])
            new = int(start[2])
        if kind != "header":
            is_in_old = text.startswith(("-", " "))
            is_in_new = text.startswith(("+", " "))
            yield NumberedLine(kind, old if is_in_old else None, new if is_in_new else None, text)
            if is_in_old:
                old += 1
            if is_in_new:
                new += 1


def totals(files: list[FilePatch]) -> str:
    added = sum(file.added for file in files)
    removed = sum(file.removed for file in files)
    bound = "at least " if any(file.incomplete for file in files) else ""
    return f"{counted(len(files), 'file')}, {bound}+{added} -{removed}"
