"""A patch that git wrote, file by file. Git reads the names and the counts out of it, and the rest is for display."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runner.review.file_part import FilePart
from runner.text import counted, excerpt, printable, storable
from runner.units import MIB
from runner.workspace.git import Git, GitError

Status = Literal["added", "deleted", "modified", "renamed"]
LineKind = Literal["header", "hunk", "added", "removed", "context"]

# Git puts a mark before each line of content, so none can pass for one of these.
_FILE_START = b"diff --git "
_BODY_STARTS = (b"@@", b"GIT binary patch", b"Binary files ")
_ENCODED = b"GIT binary patch\n"
_NEW_MODE = re.compile(rb"^new (?:file )?mode (\d+)$", re.MULTILINE)
_STATUSES: dict[bytes, Status] = {b"\nnew file ": "added", b"\ndeleted file ": "deleted", b"\nrename to ": "renamed"}
_KINDS: dict[str, LineKind] = {"@": "hunk", "+": "added", "-": "removed"}
_MODES = {"100644": "not executable", "100755": "executable", "120000": "link", "160000": "submodule"}
_BATCH = MIB  # git holds all that it is given in memory


class Line(NamedTuple):
    kind: LineKind
    text: str


class NumberedLine(NamedTuple):
    kind: LineKind
    old_number: int | None
    new_number: int | None
    text: str


@dataclass(slots=True)
class FilePatch:
    section: FilePart
    """Its lines stay in the patch, which must be open while they are read."""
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

    def pieces(self) -> Iterator[Line]:
        """The lines as git wrote them. One can come in several pieces, of which the last has the line feed."""
        header, body = self._shown_parts()
        yield from (Line("header", text) for text in header.line_pieces())
        kind: LineKind | None = None
        for text in body.line_pieces():
            kind = kind or ("header" if self.binary else _KINDS.get(text[0], "context"))
            yield Line(kind, text)
            if text.endswith("\n"):
                kind = None

    def lines(self, longest: int) -> Iterator[Line]:
        """Without the line feed, and as an excerpt where one is longer."""
        start = ""
        length = 0
        for kind, piece in self.pieces():
            text = piece.removesuffix("\n")
            start += text[: longest - len(start)]
            length += len(text)
            if piece.endswith("\n"):
                yield Line(kind, excerpt(start, longest, length))
                start = ""
                length = 0

    def count_lines(self, *, with_header: bool = True) -> int:
        header, body = self._shown_parts()
        if with_header:
            return header.count_lines() + body.count_lines()
        return 0 if self.binary else body.count_lines()

    def _shown_parts(self) -> tuple[FilePart, FilePart]:
        header = _header(self.section)
        body = self.section.between(header.end, self.section.end)
        return header, _first_line(body) if self.binary else body  # the rest is its encoded content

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


def split_patch(patch: FilePart) -> list[FilePatch]:
    """It needs no repository, so a stored patch outlasts its commits."""
    bounds = chain(patch.line_starts(_FILE_START), [patch.end])
    sections = (patch.between(start, end) for start, end in pairwise(bounds))
    batches = groupby(sections, lambda section: (section.start // _BATCH, section.size > _BATCH))
    return [file for _, batch in batches for file in _described(list(batch))]


def _described(sections: Sequence[FilePart]) -> list[FilePatch]:
    files = _read(sections)
    for file in files:
        header = _header(file.section).read()
        file.status = next((status for mark, status in _STATUSES.items() if mark in header), "modified")
        if mode := _NEW_MODE.search(header):
            file.new_mode = mode[1].decode()
    # Backwards, git lists the files in the opposite order, each under its old name.
    if renamed := [file for file in reversed(files) if file.status == "renamed"]:
        headers = b"".join(_without_content(file.section) for file in reversed(renamed))
        undone = _numstat([file.section for file in renamed], headers, "--reverse") or []
        for file, before in zip(renamed, undone, strict=False):
            file.old_path = before.path
    return files


def _read(sections: Sequence[FilePart]) -> list[FilePatch]:
    """Git refuses the whole of a patch that was cut or redacted in one place. Halving finds that place."""
    if (files := _counted(sections)) is not None:
        return files
    if middle := len(sections) // 2:
        return _read(sections[:middle]) + _read(sections[middle:])
    (section,) = sections
    match _numstat(sections, _without_content(section)):
        case [named]:
            return [FilePatch(section, named.path, binary=any(section.line_starts(_ENCODED)), incomplete=True)]
        case _:
            first_line = _first_line(section).read().decode(errors="surrogateescape")
            return [FilePatch(section, first_line.removesuffix("\n"), incomplete=True)]


def _counted(sections: Sequence[FilePart]) -> list[FilePatch] | None:
    """They follow each other in the patch."""
    together = FilePart(sections[0].stream, sections[0].start, sections[-1].end)
    if together.size <= 2 * _BATCH:
        return _numstat(sections, together.read())
    with tempfile.NamedTemporaryFile(prefix="runner-diff-") as copy:
        copy.writelines(together.chunks())
        copy.flush()
        return _numstat(sections, Path(copy.name))


def _numstat(sections: Sequence[FilePart], patch: bytes | Path, *options: str) -> list[FilePatch] | None:
    """``None`` unless git finds one file in ``patch`` for each section. With `--numstat`, nothing is applied."""
    try:
        git = Git(Path("/"))  # in a repository's subfolder, it would leave out the files of the others
        listing = git.run("apply", "--numstat", "-z", "--whitespace=nowarn", *options, stdin=patch)
    except GitError:
        return None
    rows = [row.split("\t", 2) for row in os.fsdecode(listing).split("\0")[:-1]]
    if len(rows) != len(sections):
        return None
    return [
        FilePatch(section, path, binary=True) if added == "-" else FilePatch(section, path, int(added), int(removed))
        for section, (added, removed, path) in zip(sections, rows, strict=True)
    ]


def _header(section: FilePart) -> FilePart:
    return section.between(section.start, next(section.line_starts(*_BODY_STARTS), section.end))


def _first_line(part: FilePart) -> FilePart:
    later_lines = (start for start in part.line_starts(b"") if start > part.start)
    return part.between(part.start, next(later_lines, part.end))


def _without_content(section: FilePart) -> bytes:
    return _header(section).read() + b"Binary files a and b differ\n"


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
