"""The terms on which a snippet runs: what was asked for, over a policy, over the defaults.

Of the user's settings only `backend`, `image` and `policy` count. The rest are meant for an agent, and would give a
snippet its mounts, variables and hosts.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, cast

from runner.config.files import read_table
from runner.errors import UsageError
from runner.sandbox.protocol import Limits
from runner.store.home import Home
from runner.units import GIB, MIB, parse_duration, parse_size

StrPath = str | os.PathLike[str]
_DEFAULTS = {"timeout": 30, "memory": 512 * MIB, "processes": 256, "disk": 256 * MIB, "max_output": MIB, "scan": "warn"}
_SCAN_MODES = ("warn", "block", "off")
_MOST_BYTES = 2**20 * GIB
_AMOUNTS: dict[str, tuple[Callable[[Any], float], float, float, str]] = {
    "timeout": (parse_duration, 0.001, 86400 * 365, "10s or 2m"),
    "cpu_time": (parse_duration, 0.001, 86400 * 365, "10s or 2m"),
    "memory": (parse_size, 16 * MIB, _MOST_BYTES, "512m or 4g"),
    "disk": (parse_size, MIB, _MOST_BYTES, "100m or 5g"),
    "file_size": (parse_size, 1, _MOST_BYTES, "10m"),
    "max_output": (parse_size, 1, GIB, "64k or 1m"),
    "cpus": (float, 0.01, 4096, "1 or 0.5"),
    "processes": (int, 8, 2**20, "64"),
}


class Options(TypedDict, total=False):
    """The flags of `runner exec`. A duration is seconds or text such as ``"2m"``, a size bytes or ``"512m"``."""

    timeout: float | str | None
    cpu_time: float | str | None
    memory: int | str | None
    cpus: float | str | None
    processes: int | str | None
    file_size: int | str | None
    disk: int | str | None
    max_output: int | str | None
    scan: Literal["warn", "block", "off"] | str | None
    files: Sequence[StrPath] | None
    ro: Sequence[StrPath] | None
    out: StrPath | None
    allow_host: Sequence[str] | None
    policy: StrPath | None
    backend: str | None
    image: str | None


class SnippetSettings(NamedTuple):
    limits: Limits
    timeout: float
    cpu_time: float | None
    file_size: int
    max_output: int
    scan: str
    files: list[Path]
    ro: list[Path]
    out: Path | None
    allow_host: list[str]
    backend: str | None
    image: str | None


def settle(options: Options, home: Home | None = None) -> SnippetSettings:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        fix = f"the options are: {', '.join(Options.__annotations__)}"
        raise UsageError("bad_option", f"there is no option named {unknown[0]!r}", fix)
    typed: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    typed |= {key: _amount(key, value) for key, value in typed.items() if key in _AMOUNTS}
    configured = _configured((home or Home.current()).config_file)
    given = configured | _policy(typed.get("policy", configured.get("policy"))) | typed
    chosen: dict[str, Any] = _DEFAULTS | given
    if chosen["scan"] not in _SCAN_MODES:
        raise UsageError("bad_option", f"--scan: {chosen['scan']!r} is no mode", "write warn, block or off")
    limits = Limits(
        memory=chosen["memory"],
        processes=chosen["processes"],
        cpus=chosen.get("cpus"),
        disk=chosen["disk"],
        required=[name for name in ("memory", "cpus", "processes") if name in given],
        seccomp=chosen.get("seccomp", "default"),
        guards=chosen.get("require", []),
        regions=chosen.get("region", []),
    )
    return SnippetSettings(
        limits=limits,
        timeout=chosen["timeout"],
        cpu_time=chosen.get("cpu_time"),
        file_size=min(chosen.get("file_size", chosen["disk"]), chosen["disk"]),
        max_output=chosen["max_output"],
        scan=chosen["scan"],
        files=list(dict.fromkeys(_path("--file", path) for path in _listed(chosen.get("files")))),
        ro=list(dict.fromkeys(_path("--ro", path) for path in _listed(chosen.get("ro")))),
        out=_path("--out", chosen["out"]) if "out" in chosen else None,
        allow_host=_listed(chosen.get("allow_host")),
        backend=chosen.get("backend"),
        image=chosen.get("image"),
    )


def _amount(key: str, value: object) -> float:
    parse, least, most, example = _AMOUNTS[key]
    try:
        amount = parse(str(value))
        cause = None if least <= amount <= most else "is too little" if amount < least else "is too much"
    except ValueError:
        amount, cause = 0, "cannot be read"
    if cause:
        raise UsageError("bad_option", f"--{key.replace('_', '-')}: {value!r} {cause}", f"write it like {example}")
    return amount


def _configured(file: Path) -> dict[str, Any]:
    found = {}
    table = read_table(file)
    for key in ("backend", "image", "policy"):
        if value := os.environ.get(f"RUNNER_{key.upper()}"):
            found[key] = value
        elif key in table:
            if not isinstance(table[key], str):
                raise UsageError("bad_config", f"{key} in {file} is not text", "put it in quotes")
            found[key] = file.parent / os.path.expanduser(table[key]) if key == "policy" else table[key]
    return found


def _policy(path: StrPath | None) -> dict[str, Any]:
    if path is None:
        return {}
    from runner.config.policy import read_policy

    return read_policy(_path("--policy", path))


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value or ())


def _path(flag: str, path: StrPath) -> Path:
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise UsageError("bad_option", f"{flag}: {path!r} is no path", "give a path, or leave it out")
    return Path(os.path.abspath(os.path.expanduser(path)))


def from_serve(flags: dict[str, Any]) -> Options:
    """Those flags of `runner serve` that hold for its snippets too."""
    return cast(Options, {key: flags[key] for key in ("backend", "image", "policy", "memory", "cpus") if key in flags})
