"""The files of the project that `init` looks at."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree.ElementTree import Element

import yaml
from defusedxml import ElementTree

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
_HIDDEN_CONFIG = frozenset({".github", ".forgejo", ".gitea", ".circleci", ".mvn"})
# A manifest below one of these is somebody else's, or a sample.
_NOT_PROJECTS = _INSTALLED | {
    *("vendor", "vendored", "third_party", "third-party", "3rdparty", "extern", "external", "deps", "contrib"),
    *("fixtures", "__fixtures__", "testdata", "test", "tests", "__tests__", "fuzz", "fuzzing"),
    *("example", "examples", "sample", "samples", "demo", "demos", "bench", "benches", "benchmark", "benchmarks"),
    *("doc", "docs", "documentation"),
}


class Tree:
    def __init__(self, root: Path, repository: Repository | None) -> None:
        self.root = root
        self.notes: list[str] = []
        self.personal_notes: list[str] = []
        """Only for the user who runs `init`. They stay out of the file, which a team shares."""
        self._repository = repository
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
            if len(folder.parts) <= _DEEPEST and not any(map(_is_no_project, folder.parts))
        )

    def has(self, folder: Folder, *names: str) -> list[str]:
        """Which of these files a clone would have. An ignored one does not count, since no guest gets it."""
        found = (folder / name for name in names if not name.startswith("/"))
        return [
            str(path.relative_to(folder))
            for path in found
            if path.name in self._names.get(path.parent, ()) and (self.root / path).is_file()
        ]

    def below(self, folder: Folder) -> Iterator[Folder]:
        return (file.relative_to(folder) for file in self.files if file.parts[: len(folder.parts)] == folder.parts)

    def ignores(self, path: Folder) -> bool:
        return bool(self._repository and self._repository.git.attempt("check-ignore", "--", f"./{path}"))

    def note(self, text: str, *, personal: bool = False) -> None:
        notes = self.personal_notes if personal else self.notes
        if (line := one_line(text, 400)) not in notes:
            notes.append(line)

    def text(self, path: Folder | Path) -> str:
        """A `Folder` is the project's file, and a `Path` the user's own. A file that is not there is empty."""
        real = Path(os.path.realpath(self.root / path))
        # A relative setting of the user's would let the project pass a file off as theirs.
        is_readable = path.is_absolute() if isinstance(path, Path) else self._is_shared(real)
        data = (GuestTree(real.parent).read(real.name, _FILE_LIMIT) or b"") if is_readable else b""
        try:
            return decode_as_saved(data, str(path))
        except UsageError as error:
            self.note(f"{error.message}, so it was passed over", personal=path.is_absolute())
            return ""

    def _is_shared(self, real: Path) -> bool:
        """Whether a clone would have it. An ignored file, or one behind a link that leads out, is the user's alone."""
        root = self.root.resolve()
        if not (real.is_relative_to(root) and os.path.isfile(real)):
            return False
        path = Folder(real.relative_to(root))
        is_listed = path.name in self._names.get(path.parent, ())
        return is_listed or not (".git" in path.parts or self.ignores(path))

    def toml(self, path: Folder | Path) -> dict[str, Any]:
        return self._parsed(path, tomllib.loads, "TOML")

    def json(self, path: Folder | Path) -> dict[str, Any]:
        return self._parsed(path, json.loads, "JSON")

    def yaml(self, path: Folder | Path) -> dict[str, Any]:
        """Every value is text. This loader builds no objects, and lets through tags such as GitLab's `!reference`."""
        return self._parsed(path, lambda text: yaml.load(text, yaml.BaseLoader), "YAML")

    def xml(self, path: Folder | Path) -> Element:
        """Its tags may have a namespace, so search with `{*}`."""
        try:
            return ElementTree.fromstring(self.text(path).lstrip() or "<empty/>")
        except (ElementTree.ParseError, ValueError) as error:
            self._note_invalid(path, "XML", error)
            return Element("empty")

    def _note_invalid(self, path: Folder | Path, language: str, error: Exception) -> None:
        # YAML's message quotes the line, which may hold a credential.
        reason = f"line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else error
        self.note(f"{path} is not valid {language}, so it was passed over: {reason}", personal=path.is_absolute())

    def _parsed(self, path: Folder | Path, parse: Callable[[str], Any], language: str) -> dict[str, Any]:
        try:
            return table(parse(text)) if (text := self.text(path)) else {}
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            self._note_invalid(path, language, error)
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


def _is_no_project(name: str) -> bool:
    return name.lower() in _NOT_PROJECTS or name.startswith(".")


def _walked(root: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        relative = Path(folder).relative_to(root)
        folders[:] = [n for n in folders if n not in _INSTALLED and _is_shown(n) and len(relative.parts) <= _DEEPEST]
        yield from (str(relative / name) for name in names)


def _is_shown(name: str) -> bool:
    return name in _HIDDEN_CONFIG or not name.startswith(".")


def anchored(path: Folder) -> str:
    """The gitignore pattern for this path alone."""
    return "/" + re.sub(r"[][*?\\]| $", r"\\\g<0>", "/".join(path.parts))


def texts(value: object) -> list[str]:
    """A string, or those in a list. No deeper, since YAML's aliases can make a small file nest without bounds."""
    return [item for item in items(value) if isinstance(item, str)]


def items(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
