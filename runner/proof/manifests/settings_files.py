"""Manifests that are tables of settings. The keys that steer the checks get the base's values."""

import configparser
import io
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator
from copy import deepcopy
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from runner.proof import programs
from runner.proof.reach import Reach

Table = dict[str, Any]
Key = tuple[str, ...]

_TOOLS = ("pytest", "coverage", "tox", "poe", "taskipy")
_PACKAGE_KEYS = ("jest", "mocha", "vitest", "ava", "tap", "c8", "nyc", "babel", "config")
_LINTER_KEYS = {"eslint": "eslintConfig", "prettier": "prettier"}
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
_DEPENDENCY_TABLES = ("dependencies", "devDependencies", "optionalDependencies", "overrides", "resolutions")
_VERSION = re.compile(r"[\w.*^~<>=| +-]*")
_UNREADABLE = (ValueError, TypeError, AttributeError, RecursionError, configparser.Error)
_NPM_STEERING = re.compile(r"\s*(script-shell|node-options|ignore-scripts|if-present|workspaces?|prefix|shell)\b")


class _Sides(NamedTuple):
    path: str
    base: Table
    result: Table
    reach: Reach

    def names_in(self, *key: str) -> set[str]:
        tables = (_at(side, key) for side in (self.base, self.result))
        return {name for table in tables if isinstance(table, dict) for name in table}

    def runners_in(self, *key: str) -> Iterator[Key]:
        runners = programs.TEST_RUNNERS | programs.INTERPRETERS | programs.SHELLS | self.reach.programs
        # A program that the base's own manifest provides is the code under test.
        is_own = _at(self.base, key) or {}
        return ((*key, name) for name in self.names_in(*key) & runners if name not in is_own)


def _pyproject_keys(sides: _Sides) -> Iterator[Key]:
    linters = sides.reach.programs & programs.LINTERS
    yield from (("tool", name) for name in (*_TOOLS, *linters))
    yield from (("tool", "pdm", "scripts"), ("tool", "poetry", "plugins", "pytest11"))
    yield "project", "entry-points", "pytest11"
    yield from (("tool", "hatch", "envs", name, "scripts") for name in sides.names_in("tool", "hatch", "envs"))
    yield from (("tool", "uv", "sources", name) for name in programs.TEST_RUNNERS)
    yield from sides.runners_in("project", "scripts")


def _package_keys(sides: _Sides) -> Iterator[Key]:
    reach = sides.reach
    yield from (("scripts", name) for path, name in reach.package_scripts if path == sides.path)
    yield from (("scripts", name) for name in _INSTALL_SCRIPTS if reach.package_scripts)
    yield from ((name,) for name in _PACKAGE_KEYS)
    yield from ((key,) for linter, key in _LINTER_KEYS.items() if linter in reach.programs)
    yield from sides.runners_in("bin")
    for table in _DEPENDENCY_TABLES:
        for name in sides.names_in(table) & (programs.TEST_RUNNERS | programs.LINTERS):
            if not _VERSION.fullmatch(str(_at(sides.result, (table, name)) or "")):  # a folder, or another package
                yield table, name


def _ini_keys(sides: _Sides) -> Iterator[Key]:
    tools = {"pytest", "coverage", *sides.reach.programs & programs.LINTERS}
    for section in sides.names_in():
        # In a file that it is given by name, pylint reads sections of any name.
        is_for_pylint = "pylint" in tools and sides.path in sides.reach.configs and section.isupper()
        if is_for_pylint or not tools.isdisjoint(re.split("[:.-]", section)):
            yield (section,)
        elif section.startswith(("tox", "testenv")) and "tox" in sides.reach.programs:
            yield from ((section, name) for name in sides.names_in(section) - {"deps", "extras", "dependency_groups"})
    yield "options.entry_points", "pytest11"


def _pipfile_keys(_: _Sides) -> Iterator[Key]:
    yield ("scripts",)


def _cargo_keys(sides: _Sides) -> Iterator[Key]:
    yield from (("lib", name) for name in ("test", "doctest", "harness"))
    yield from (("test",), ("lints",), ("package", "autotests"), ("profile", "test"), ("workspace", "default-members"))


def _read_ini(text: str) -> Table:
    parser = configparser.RawConfigParser(strict=False, default_section="")
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_string(text)
    return {section: dict(parser[section]) for section in parser.sections()}


def _write_ini(table: Table) -> str:
    parser = configparser.RawConfigParser(default_section="")
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_dict(table)
    parser.write(stream := io.StringIO())
    return stream.getvalue()


def _write_toml(table: Table) -> str:
    import tomlkit  # late, since few results need it

    return tomlkit.dumps(table)


class _Format(NamedTuple):
    read: Callable[[str], Table]
    write: Callable[[Table], str]
    steering: Callable[[_Sides], Iterator[Key]]


_FORMATS = {
    "pyproject.toml": _Format(tomllib.loads, _write_toml, _pyproject_keys),
    "Cargo.toml": _Format(tomllib.loads, _write_toml, _cargo_keys),
    "package.json": _Format(
        lambda text: dict(json.loads(text or "{}")), lambda it: json.dumps(it, indent=2), _package_keys
    ),
    "Pipfile": _Format(tomllib.loads, _write_toml, _pipfile_keys),
    "setup.cfg": _Format(_read_ini, _write_ini, _ini_keys),
    "tox.ini": _Format(_read_ini, _write_ini, _ini_keys),
}
NAMES = (*_FORMATS, ".npmrc")


def merge(path: str, base: str, result: str, reach: Reach) -> str:
    """``result`` itself where it has the base's steering already."""
    name = posixpath.basename(path)
    if name == ".npmrc":
        return _merge_npmrc(base, result)
    form = _FORMATS[name]
    try:
        sides = _Sides(path, _base_table(form, base), form.read(result.removeprefix("\ufeff")), reach)
        merged = deepcopy(sides.result)
        for key in list(form.steering(sides)):
            _put(merged, key, _at(sides.base, key))
        if name == "package.json" and not base:
            _idle_test_scripts(merged, reach)
        return result if merged == sides.result else form.write(merged)
    except _UNREADABLE:
        return base  # what cannot be read cannot be vouched for


def _base_table(form: _Format, text: str) -> Table:
    try:
        return form.read(text.removeprefix("\ufeff"))
    except _UNREADABLE:  # then it steered nothing, and the task may be to mend it
        return {}


def _idle_test_scripts(package: Table, reach: Reach) -> None:
    """A new package's tests are taken out, and npm fails on a package that lacks the script. Its build must run."""
    scripts = package.get("scripts", {})
    for name, script in scripts.items():
        step = re.sub("^(pre|post)", "", name)
        is_reached = any(fnmatchcase(it, pattern) for it in (name, step) for pattern in reach.workspace_scripts)
        runs_tests = step.startswith("test") or not programs.TEST_RUNNERS.isdisjoint(script.split())
        if is_reached and runs_tests:
            scripts[name] = "true"


def _merge_npmrc(base: str, result: str) -> str:
    before, after = (list(filter(_NPM_STEERING.match, text.splitlines())) for text in (base, result))
    others = (line for line in result.splitlines() if not _NPM_STEERING.match(line))
    return result if before == after else "".join(f"{line}\n" for line in (*others, *before))


def _at(table: Any, key: Key) -> Any:
    for name in key:
        table = table.get(name) if isinstance(table, dict) else None
    return table


def _put(table: Table, key: Key, value: Any) -> None:
    """``None`` removes the key."""
    if _at(table, key) == value:
        return
    for name in key[:-1]:
        table = table.setdefault(name, {})
    if value is None:
        del table[key[-1]]
    else:
        table[key[-1]] = value
