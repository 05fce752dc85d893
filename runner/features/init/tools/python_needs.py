"""What a Python project offers to install, and which parts of that its checks need."""

import ast
import configparser
import contextlib
import posixpath
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from runner.features.init.ci import Step
from runner.features.init.tree import Folder, Tree, items, strings, table
from runner.proof.shell import values_of

_REQUIREMENTS = re.compile(
    r"requirements(?:[-_./]([\w-]+))?\.txt|([\w-]+)[-_]requirements\.txt|(tests?)/requirements\.txt"
)
_BASE = ("", "base", "common", "main")
_FOR_TESTS = re.compile(r"(unit[-_]?)?test(s|ing)?", re.IGNORECASE)
_FOR_DEVELOPERS = re.compile(r"dev(el|elop|elopment)?", re.IGNORECASE)
_FOR_DOCS = re.compile(r"(.*[-_])?(docs?|documentation|sphinx|mkdocs)([-_].*)?", re.IGNORECASE)


class Part(NamedTuple):
    kind: Literal["file", "extra", "group"]
    name: str

    @property
    def purpose(self) -> str:
        """`dev` for `requirements-dev.txt`."""
        named = _REQUIREMENTS.fullmatch(self.name) if self.kind == "file" else None
        return next(filter(None, named.groups()), "") if named else self.name


class Needs:
    def __init__(self, tree: Tree, folder: Folder) -> None:
        self._tree = tree
        self._folder = folder
        self.manifest = manifest_in(tree, folder)
        self._offered: dict[Part, list[object]] = {}
        self.chosen: list[Part] = []
        self.loose: list[str] = []
        """Packages that CI installs by name."""
        self._read_offers()

    def choose(self, kinds: Sequence[str], steps: Sequence[Step], runner: str | None) -> None:
        """``steps`` are those of CI's job that runs the tests, and ``runner`` is the package that runs them."""
        self._offered = {part: entries for part, entries in self._offered.items() if part.kind in kinds}
        offered = list(self._offered)
        base = [part for part in offered if part.kind == "file" and part.purpose in _BASE]
        named = [part for step in steps for part in self._named_by(step.words) if part.kind in kinds]
        self.chosen = [part for part in named if not _FOR_DOCS.fullmatch(part.purpose)]
        for_tests = [part for part in offered if _FOR_TESTS.fullmatch(part.purpose)]
        for_developers = [part for part in offered if _FOR_DEVELOPERS.fullmatch(part.purpose)]
        self._add(base if not self.names("file") else [])
        if not any(part in for_tests or part in for_developers for part in self.chosen):
            self._add(for_tests or for_developers)
        if any(map(_installs_default_groups, steps)):
            self._add([part for part in for_developers if part.kind == "group" and not self._brings_docs(part)])
        if runner:
            self.add_provider(runner)

    def add_provider(self, package: str) -> bool:
        """Choose the smallest part that has this package, unless a chosen one has. Return whether it is installed."""
        if not self.has(package):
            parts = [part for part in self._offered if package in map(_name_in, self.requirements(part))]
            usable = [part for part in parts if not _FOR_DOCS.fullmatch(part.purpose)]
            self._add(sorted(usable, key=lambda part: len(self.requirements(part)))[:1])
        return self.has(package)

    def has(self, package: str) -> bool:
        return package in map(_name_in, [*self._always(), *self.loose, *self._of(self.chosen)])

    def offers(self, package: str, purpose: str | None = None) -> bool:
        parts = [part for part in self._offered if purpose in (None, part.purpose)]
        return package in map(_name_in, [*self._always(), *self._of(parts)])

    def names(self, kind: str) -> list[str]:
        return [part.name for part in self.chosen if part.kind == kind]

    def offered(self, kind: str) -> list[str]:
        return [part.name for part in self._offered if part.kind == kind]

    def requirements(self, part: Part) -> list[str]:
        """Each one once, with those of the parts that it includes, but for the docs'."""
        parts = [inner for inner in self._included(part) if inner == part or not _FOR_DOCS.fullmatch(inner.purpose)]
        return list(dict.fromkeys(entry for inner in parts for entry in self._entries(inner) if isinstance(entry, str)))

    def _of(self, parts: Sequence[Part]) -> list[str]:
        return [line for part in parts for line in self.requirements(part)]

    def _add(self, parts: Sequence[Part]) -> None:
        self.chosen = list(dict.fromkeys([*self.chosen, *parts]))

    def _always(self) -> list[str]:
        by_poetry = table(self.manifest, "tool", "poetry", "dependencies")
        required = [name for name, spec in by_poetry.items() if not table(spec).get("optional")]
        return [*strings(table(self.manifest, "project").get("dependencies")), *required]

    def _brings_docs(self, part: Part) -> bool:
        return any(_FOR_DOCS.fullmatch(inner.purpose) for inner in self._included(part))

    def _entries(self, part: Part) -> list[object]:
        if part.kind == "file":
            return [line.strip() for line in self._tree.text(self._folder / part.name).split("\n")]
        return self._offered.get(part, [])

    def _included(self, first: Part) -> list[Part]:
        parts = [first]
        for part in parts:
            for entry in self._entries(part):
                parts += [inner for inner in self._included_by(part, entry) if inner not in parts]
        return parts

    def _included_by(self, part: Part, entry: object) -> list[Part]:
        if not isinstance(entry, str):
            return [Part("group", str(table(entry).get("include-group")))]
        if file := re.match(r"(?:-r|--requirement)[ =]*([\w.][\w./-]*)(\s|$)", entry):
            path = posixpath.normpath(Folder(part.name).parent / file[1])
            return [Part("file", name) for name in self._tree.has(self._folder, path)]
        own_name = _name_in(str(table(self.manifest, "project").get("name")))
        is_own = _name_in(entry) == own_name or re.match(r"(-e *)?\.\[", entry)
        return [Part("extra", name) for name in _extras_in(entry)] if is_own else []

    def _named_by(self, words: Sequence[str]) -> Iterator[Part]:
        if not {"install", "sync", "run"} & set(words):
            return
        for name in self._tree.has(self._folder, *values_of(words, "-r", "--requirement")):
            yield Part("file", name)
        of_this_folder = [name for word in words if re.match(r"(-e)?\./?\[", word) for name in _extras_in(word)]
        groups = values_of(words, "--group", "--only-group", "-G", "-dG", "--with", "--only")
        extras = [*values_of(words, "--extra", "--extras", "-E", "-G"), *of_this_folder]
        if "--all-extras" in words or ":all" in extras:
            extras = self.offered("extra")
        named = [Part("group", name) for name in _split(groups)] + [Part("extra", name) for name in _split(extras)]
        by_name = {Part(part.kind, _name_in(part.name)): part for part in self._offered}
        for part in named:
            if offered := by_name.get(Part(part.kind, _name_in(part.name))):
                yield offered
            elif part.name in of_this_folder and self._tree.has(self._folder, "setup.py"):
                yield part  # which that script may compute
        if "install" in words and any(re.fullmatch(r"pip3?", word) for word in words):
            self.loose += [word for word in words if re.fullmatch(r"pytest-[\w.<>=~!,-]+", word)]

    def _read_offers(self) -> None:
        tools = table(self.manifest, "tool")
        files = [str(file) for file in self._tree.below(self._folder) if _REQUIREMENTS.fullmatch(str(file))]
        extras = [self._older_extras(), table(tools, "poetry", "extras")]
        extras.append(table(self.manifest, "project", "optional-dependencies"))
        by_poetry = {name: list(table(it, "dependencies")) for name, it in table(tools, "poetry", "group").items()}
        older_dev = [*table(tools, "poetry", "dev-dependencies"), *strings(table(tools, "uv").get("dev-dependencies"))]
        groups = [table(self.manifest, "dependency-groups"), table(tools, "pdm", "dev-dependencies"), by_poetry]
        groups += [{"dev": older_dev}] if older_dev else []
        self._offered = {Part("file", name): [] for name in sorted(files, key=len)}
        offers = [(Part("extra", name), entries) for source in extras for name, entries in source.items()]
        offers += [(Part("group", name), entries) for source in groups for name, entries in source.items()]
        for part, entries in offers:
            self._offered.setdefault(part, []).extend(items(entries))

    def _older_extras(self) -> dict[str, object]:
        """Those of `setup.cfg`, and those that `setup.py` spells out."""
        config = read_ini(self._tree, self._folder / "setup.cfg").get("options.extras_require", {})
        extras: dict[str, object] = {name: value.split("\n") for name, value in config.items()}
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for node in ast.walk(ast.parse(self._tree.text(self._folder / "setup.py"))):
                if isinstance(node, ast.keyword) and node.arg == "extras_require" and isinstance(node.value, ast.Dict):
                    for key, value in zip(node.value.keys, node.value.values, strict=True):
                        extras |= dict.fromkeys(_literals(key) if key else [], _literals(value))
        return extras


def manifest_in(tree: Tree, folder: Folder) -> dict[str, Any]:
    return tree.toml(folder / "pyproject.toml") if tree.has(folder, "pyproject.toml") else {}


def read_ini(tree: Tree, path: Folder) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(tree.text(path))
    except configparser.Error:
        tree.note(f"{path} is not a valid INI file, so it was passed over")
        return {}
    return {name: dict(section) for name, section in parser.items()}


def _installs_default_groups(step: Step) -> bool:
    is_install = step.words[0] in ("uv", "poetry", "pdm") and step.words[1:2] in (("sync",), ("install",), ("run",))
    return is_install and not {"--no-dev", "--no-default-groups", "--only", "--only-group", "--prod"} & set(step.words)


def _literals(node: ast.AST) -> list[str]:
    return [inner.value for inner in ast.walk(node) if isinstance(inner, ast.Constant) and isinstance(inner.value, str)]


def _name_in(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _extras_in(text: str) -> list[str]:
    return _split(re.findall(r"\[([\w, .-]+)\]", text))


def _split(lists: Sequence[str]) -> list[str]:
    return " ".join(lists).replace(",", " ").split()
