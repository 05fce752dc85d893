"""The files of the project that `init` looks at."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from runner.errors import UsageError
from runner.files import decode_as_saved
from runner.guest_tree import GuestTree
from runner.text import one_line, printable
from runner.units import MIB
from runner.workspace.user_repo.repository import Repository

Folder = PurePosixPath
ROOT = Folder(".")

_FILE_LIMIT = 64 * MIB
_DEEPEST = 4
_INSTALLED = frozenset({"node_modules", "venv", "site-packages", "target", "__pycache__"})
# A manifest below one of these is somebody else's, or a sample.
_NOT_PROJECTS = _INSTALLED | {"vendor", "third_party", "fixtures", "testdata", "test", "tests", "examples", "docs"}


class Tree:
    def __init__(self, root: Path, repository: Repository | None) -> None:
        self.root = root
        self.notes: list[str] = []
        options = ("-z", "--cached", "--others", "--exclude-standard")
        names = repository.git.fields("ls-files", *options) if repository else _walked(root)
        self.files = sorted({Folder(name) for name in names if printable(name) == name and "\n" not in name})
        self._names: dict[Folder, set[str]] = {}
        for file in self.files:
            self._names.setdefault(file.parent, set()).add(file.name)

    def folders(self) -> list[Folder]:
        """Those that can be a project, parents first."""
        return sorted(
            folder
            for folder in self._names
            if len(folder.parts) <= _DEEPEST and not any(p in _NOT_PROJECTS or p[0] == "." for p in folder.parts)
        )

    def has(self, folder: Folder, *names: str) -> list[str]:
        """Which of these files a clone would have. An ignored one does not count, since no guest gets it."""
        found = (folder / name for name in names)
        return [
            str(path.relative_to(folder))
            for path in found
            if path.name in self._names.get(path.parent, ()) and (self.root / path).is_file()
        ]

    def below(self, folder: Folder) -> Iterator[Folder]:
        return (file.relative_to(folder) for file in self.files if file.parts[: len(folder.parts)] == folder.parts)

    def note(self, text: str) -> None:
        if (line := one_line(text, 400)) not in self.notes:
            self.notes.append(line)

    def text(self, path: Folder | Path) -> str:
        """``path`` is relative to the project, or absolute. A file that is not there is empty."""
        real = Path(os.path.realpath(self.root / path))
        data = GuestTree(real.parent).read(real.name, _FILE_LIMIT) or b""
        try:
            return decode_as_saved(data, str(path))
        except UsageError as error:
            self.note(f"{error.message}, so it was passed over")
            return ""

    def toml(self, path: Folder | Path) -> dict[str, Any]:
        return self._parsed(path, tomllib.loads, "TOML")

    def json(self, path: Folder | Path) -> dict[str, Any]:
        return self._parsed(path, json.loads, "JSON")

    def _parsed(self, path: Folder | Path, parse: Callable[[str], Any], language: str) -> dict[str, Any]:
        try:
            return table(parse(text)) if (text := self.text(path)) else {}
        except (ValueError, RecursionError) as error:
            self.note(f"{path} is not valid {language}, so it was passed over: {error}")
            return {}


def table(value: object, *keys: str) -> dict[str, Any]:
    """The table at these keys. Where a file has something else, an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def strings(value: object, *, under: tuple[str, ...] | None = None) -> Iterator[str]:
    """Every string in a document, or only those that are the value of a key in ``under``."""
    if isinstance(value, str) and under is None:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from strings(item, under=under)
    elif isinstance(value, dict):
        for key, item in value.items():
            is_wanted = under and key in under and not isinstance(item, dict)
            yield from strings(item, under=None if is_wanted else under)


def _walked(root: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        relative = Path(folder).relative_to(root)
        folders[:] = [n for n in folders if n not in _INSTALLED and n[0] != "." and len(relative.parts) <= _DEEPEST]
        yield from (str(relative / name) for name in names)


def anchored(path: Folder) -> str:
    """The gitignore pattern for this path alone."""
    return "/" + re.sub(r"[][*?\\]| $", r"\\\g<0>", "/".join(path.parts))
