"""The versions that mise and asdf choose on the host, as files that name nothing else.

A guest sees only the project's committed choice. The rest is in the user's config and in the folders above the
checkout, and mise keeps secrets in those same files. They are read as data, since mise would run their templates.
"""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.guest_tree import GuestTree
from runner.sandbox.protocol import GUEST_HOME, GUEST_SUPPORT, GUEST_WORKSPACE
from runner.units import MIB

_GUEST_MISE_CONFIG = f"{GUEST_SUPPORT}/mise/config.toml"
# In one folder, a later file beats an earlier one. The gap is for a profile, such as `.local`.
_MISE_FILES = (
    *(".config/mise/config{}.toml", ".config/mise/mise{}.toml", ".config/mise{}.toml"),
    *(".mise/config{}.toml", "mise/config{}.toml", "mise{}.toml", ".mise{}.toml"),
)
_MISE_SETTINGS = ("idiomatic_version_file_enable_tools", "disable_tools", "enable_tools", "experimental", "asdf_compat")
_MISE_TOOL_OPTIONS = ("exe", "bin", "bin_path", "os")
_MISE_NAMES = {"nodejs": "node", "golang": "go"}
_ONE_TOOL_FILES = {
    ".nvmrc": "nodejs",
    ".node-version": "nodejs",
    ".go-version": "golang",
    **{f".{tool}-version": tool for tool in ("python", "ruby", "java", "bun", "terraform")},
}
# No address, which can hold a password, and no template.
_PLAIN = re.compile(r"(?!.*://)[\w.+:/@~-]+")
_WITHHELD = "not-passed-to-the-sandbox"
"""A version that cannot be found, so that the tool fails and no other version runs in its place."""

Versions = dict[str, list[str]]


@dataclass(frozen=True)
class Choice:
    env: dict[str, str]
    files: dict[str, str]
    """By their paths in the guest."""


def asdf_choice(home: Path, checkout: Path | None, environment: Mapping[str, str]) -> Choice:
    renamed = ("ASDF_TOOL_VERSIONS_FILENAME", "ASDF_DEFAULT_TOOL_VERSIONS_FILENAME")
    name = next(filter(None, map(environment.get, renamed)), ".tool-versions")
    settings = _text(Path(environment.get("ASDF_CONFIG_FILE") or home / ".asdfrc"), checkout)
    reads_others = bool(re.search(r"(?m)^\s*legacy_version_file\s*=\s*yes\b", settings))
    versions: Versions = {}
    for folder in (home, *_down_to(checkout)):
        versions |= _one_tool_versions(folder, checkout) if reads_others else {}
        versions |= _tool_versions(folder / name, checkout)
    lines = "".join(f"{tool} {' '.join(chosen)}\n" for tool, chosen in versions.items())
    files = {f"{GUEST_HOME}/{os.path.basename(name)}": lines} if lines else {}
    files |= {f"{GUEST_HOME}/.asdfrc": "legacy_version_file = yes\n"} if reads_others else {}
    return Choice(_variables(environment, r"ASDF_(DIR|\w+_VERSION|\w*TOOL_VERSIONS_FILENAME)"), files)


def mise_choice(home: Path, checkout: Path | None, environment: Mapping[str, str]) -> Choice:
    env = _variables(environment, rf"MISE_(ENV|\w+_VERSION|{'|'.join(_MISE_SETTINGS).upper()})")
    named = [f".{name}" for name in env.get("MISE_ENV", "").split(",") if name]
    profiles = ["", ".local", *named, *(f"{name}.local" for name in named)]
    config = _MiseConfig(checkout)
    config.add_tools(_tool_versions(home / ".tool-versions", checkout))
    for path in _global_mise_files(home, environment, profiles):
        config.add_file(path)
    for folder in _down_to(checkout):
        config.add_folder(folder, profiles)
    if checkout:
        # These are in no commit, and only a variable beats the files that are.
        own = _MiseConfig(checkout)
        for path in _mise_files(checkout, [profile for profile in profiles if profile.endswith(".local")]):
            own.add_file(path)
        env = own.as_variables() | env
    # Online, a shim that cannot look up a version such as `22` runs the system's program instead.
    env |= {"MISE_OFFLINE": "1", "MISE_GLOBAL_CONFIG_FILE": _GUEST_MISE_CONFIG}
    env |= {"MISE_TRUSTED_CONFIG_PATHS": GUEST_WORKSPACE}  # its templates run in the sandbox, like the rest of its code
    return Choice(env, {_GUEST_MISE_CONFIG: config.as_toml()})


class _MiseConfig:
    def __init__(self, checkout: Path | None) -> None:
        self._checkout = checkout
        self._tools: dict[str, list[dict[str, Any]]] = {}
        self._aliases: dict[str, dict[str, str]] = {}
        self._settings: dict[str, Any] = {}

    def add_folder(self, folder: Path, profiles: list[str]) -> None:
        enabled = _as_list(self._settings.get("idiomatic_version_file_enable_tools", []))
        others = _one_tool_versions(folder, self._checkout) if enabled else {}
        self.add_tools({tool: chosen for tool, chosen in others.items() if _MISE_NAMES.get(tool, tool) in enabled})
        self.add_tools(_tool_versions(folder / ".tool-versions", self._checkout))
        for path in (*sorted(folder.glob(".config/mise/conf.d/*.toml")), *_mise_files(folder, profiles)):
            self.add_file(path)

    def add_file(self, path: Path) -> None:
        try:
            document = tomllib.loads(_text(path, self._checkout))
        except (tomllib.TOMLDecodeError, RecursionError):
            return  # mise refuses to run with it, so it chooses nothing on the host either
        self.add_tools(_table(document, "tools"))
        for aliases in (_table(document, "alias"), _table(document, "tool_alias")):
            for tool in filter(_is_plain, aliases):
                versions = _table(_table(aliases, tool), "versions")
                plain = {name: _version(version) for name, version in versions.items() if _is_plain(name)}
                self._aliases.setdefault(tool, {}).update(plain)
        self._settings |= _plain_values(_table(document, "settings"), _MISE_SETTINGS)

    def add_tools(self, tools: Mapping[str, Any]) -> None:
        for spelled, wanted in tools.items():
            tool = spelled.partition("[")[0]  # options can follow the name
            if _is_plain(tool):
                self._tools[_MISE_NAMES.get(tool, tool)] = list(map(_mise_request, _as_list(wanted)))

    def as_variables(self) -> dict[str, str]:
        return {
            f"MISE_{tool.upper().replace('-', '_')}_VERSION": " ".join(request["version"] for request in requests)
            for tool, requests in self._tools.items()
            if re.fullmatch(r"[a-z0-9-]+", tool)
        }

    def as_toml(self) -> str:
        import tomlkit

        aliases = {tool: {"versions": versions} for tool, versions in self._aliases.items() if versions}
        tables = {"tools": self._tools, "tool_alias": aliases, "settings": self._settings}
        return tomlkit.dumps({name: table for name, table in tables.items() if table})


def _mise_request(wanted: Any) -> dict[str, Any]:
    options = wanted if isinstance(wanted, dict) else {"version": wanted}
    spelled = next((f"{kind}:{options[kind]}" for kind in ("path", "prefix", "ref") if kind in options), None)
    return {"version": _version(options.get("version", spelled)), **_plain_values(options, _MISE_TOOL_OPTIONS)}


def _global_mise_files(home: Path, environment: Mapping[str, str], profiles: list[str]) -> Iterator[Path]:
    usual = Path(environment.get("XDG_CONFIG_HOME") or home / ".config", "mise")
    for folder in (environment.get("MISE_SYSTEM_CONFIG_DIR", "/etc/mise"), environment.get("MISE_CONFIG_DIR", usual)):
        yield from sorted(Path(folder).glob("conf.d/*.toml"))
        yield from (Path(folder, f"{name}{profile}.toml") for profile in profiles for name in ("config", "mise"))
    if named := environment.get("MISE_GLOBAL_CONFIG_FILE"):
        yield Path(named)


def _mise_files(folder: Path, profiles: list[str]) -> list[Path]:
    return [folder / name.format(profile) for profile in profiles for name in _MISE_FILES]


def _down_to(checkout: Path | None) -> list[Path]:
    """The checkout counts too, since git may ignore its file."""
    return [*reversed(checkout.parents), checkout] if checkout else []


def _tool_versions(path: Path, checkout: Path | None) -> Versions:
    rows = (line.partition("#")[0].split() for line in _text(path, checkout).splitlines())
    return {row[0]: list(map(_version, row[1:])) for row in rows if len(row) > 1 and _is_plain(row[0])}


def _one_tool_versions(folder: Path, checkout: Path | None) -> Versions:
    firsts = ((tool, _text(folder / name, checkout).split()[:1]) for name, tool in _ONE_TOOL_FILES.items())
    return {tool: [_version(first[0].removeprefix("v"))] for tool, first in firsts if first}


def _text(path: Path, checkout: Path | None) -> str:
    """A link in the checkout can be a stranger's, and lead to any file. One among the user's own files is usual."""
    if checkout and path.is_relative_to(checkout):
        content = GuestTree(checkout).read(str(path.relative_to(checkout)), MIB)
    elif os.path.isfile(path) and os.access(path, os.R_OK):
        content = path.read_bytes()
    else:
        content = None
    return (content or b"").decode("utf-8-sig", errors="replace")


def _variables(environment: Mapping[str, str], pattern: str) -> dict[str, str]:
    return {name: value for name, value in environment.items() if value and re.fullmatch(pattern, name)}


def _plain_values(table: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    values = {key: table[key] for key in keys if key in table}
    return {key: value for key, value in values.items() if value is True or all(map(_is_plain, _as_list(value)))}


def _version(value: Any) -> str:
    return str(value) if _is_plain(value) else _WITHHELD


def _is_plain(value: Any) -> bool:
    return isinstance(value, str) and bool(_PLAIN.fullmatch(value))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _table(table: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := table.get(key), dict) else {}
