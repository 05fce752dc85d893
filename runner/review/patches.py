"""Reading the patches that git writes, file by file."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from runner.text import printable, storable

Status = Literal["added", "deleted", "modified", "renamed"]
LineKind = Literal["header", "hunk", "added", "removed", "context"]

_START = "diff --git "
_KINDS: dict[str, LineKind] = {"@": "hunk", "+": "added", "-": "removed"}
_MODES = {"100644": "not executable", "100755": "executable", "120000": "link", "160000": "submodule"}


@dataclass
class FilePatch:
    path: str
    status: Status = "modified"
    old_path: str | None = None
    new_mode: str | None = None
    """Set when the file is new, or its mode changed."""
    binary: bool = False
    added: int = 0
    removed: int = 0
    lines: list[tuple[LineKind, str]] = field(default_factory=list)
    """As git wrote them, without the line feed."""

    @property
    def name(self) -> str:
        """On one line, whatever the path holds."""
        return " → ".join(shown_path(path) for path in (self.old_path, self.path) if path)

    @property
    def remarks(self) -> list[str]:
        """What the changed lines do not show."""
        is_usual = self.status == "added" and self.new_mode == "100644"
        mode = None if is_usual else _MODES.get(self.new_mode or "")
        return [word for word in (self.status != "modified" and self.status, mode, self.binary and "binary") if word]

    def as_json(self) -> dict[str, Any]:
        return {
            "path": storable(self.path),
            "old_path": self.old_path and storable(self.old_path),
            "status": self.status,
            "binary": self.binary,
            "added": self.added,
            "removed": self.removed,
        }


def shown_path(path: str) -> str:
    return printable(path.replace("\n", "\\n").replace("\t", "\\t"))


def parse_patch(patch: bytes) -> list[FilePatch]:
    files: list[FilePatch] = []
    in_header = False
    # Only a line feed ends a line. Git puts a mark before each line of content, so none can pass for a header.
    for line in patch.decode(errors="surrogateescape").removesuffix("\n").split("\n"):
        if line.startswith(_START):
            names = line.removeprefix(_START)  # twice the same path, unless a `rename to` line follows
            files.append(FilePatch(_unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/")))
            in_header = True
        elif not files or files[-1].binary:
            continue
        file = files[-1]
        in_header = in_header and not line.startswith("@@")
        if in_header:
            _read_header(file, line)
        kind = "header" if in_header else _KINDS.get(line[:1], "context")
        file.added += kind == "added"
        file.removed += kind == "removed"
        file.lines.append((kind, line))
    return files


def _read_header(file: FilePatch, line: str) -> None:
    match line.split(" ", 2):
        case ["new", "file", mode]:
            file.status, file.new_mode = "added", mode.removeprefix("mode ")
        case ["new", "mode", mode]:
            file.new_mode = mode
        case ["deleted", "file", _]:
            file.status = "deleted"
        case ["rename", "from", path]:
            file.status, file.old_path = "renamed", _unquoted(path)
        case ["rename", "to", path]:
            file.path = _unquoted(path)
        case ["Binary", "files", _] | ["GIT", "binary", "patch"]:
            file.binary = True


def _unquoted(name: str) -> str:
    if not re.fullmatch(r'"([^"\\]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})*"', name):
        return name
    escaped = name[1:-1].encode(errors="surrogateescape")
    return codecs.decode(escaped, "unicode_escape").encode("latin-1").decode(errors="surrogateescape")


def numbered(lines: Iterable[tuple[LineKind, str]]) -> Iterator[tuple[LineKind, int | None, int | None, str]]:
    """The lines after the header, each with its number before and after the change."""
    old = new = 0
    for kind, text in lines:
        if kind == "hunk" and (start := re.match(r"@@ -(\d+)\S* \+(\d+)", text)):
            old, new = int(start[1]), int(start[2])
        if kind != "header":
            before, after = text[:1] in ("-", " "), text[:1] in ("+", " ")
            yield kind, old if before else None, new if after else None, text
            old, new = old + before, new + after


def totals(files: list[FilePatch]) -> str:
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    return f"{len(files)} file{'s' * (len(files) != 1)}, +{added} -{removed}"
