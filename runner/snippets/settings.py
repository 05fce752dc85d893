"""A snippet's settings: what was asked for, over a policy, over the user's config, over the defaults."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from runner.config import values
from runner.config.declaration import Declaration, always
from runner.config.files import read_table
from runner.config.help_groups import HelpGroup
from runner.config.invalid import InvalidValue
from runner.config.layers import policy_settings
from runner.config.settings import DECLARATIONS
from runner.config.validation import validated, variable_for
from runner.errors import UsageError
from runner.sandbox.protocol import Limits
from runner.store.home import Home
from runner.units import GIB, MIB, parse_size

StrPath = str | os.PathLike[str]
_YEAR_S = 365 * 86400
_MOST_BYTES = 2**20 * GIB


@dataclass(frozen=True)
class _Inherited:
    """Most of what is set for an agent is kept from snippets, which would get its mounts, variables and hosts."""

    from_config: bool


_FROM_SERVE = _Inherited(from_config=False)
_FROM_SERVE_AND_CONFIG = _Inherited(from_config=True)


def _shared(key: str, default: Any, help: str | None = None) -> Any:
    """A setting that runs have too."""
    declared = DECLARATIONS[key]
    return replace(declared, help=help or declared.help).as_field(default)


def _limit(default: Any, help: str, metavar: str) -> Any:
    return Declaration(help, group=HelpGroup.LIMITS, metavar=metavar).as_field(default)


def _scan_mode(mode: str) -> str:
    if mode not in ("warn", "block", "off"):
        raise InvalidValue(f"{mode!r} is not a mode", "write warn, block or off")
    return mode


def _between(least: float, most: float, example: str) -> AfterValidator:
    def check(amount: float) -> float:
        if not least <= amount <= most:
            cause = "is too little" if amount < least else "is too much"
            raise InvalidValue(f"{str(amount).removesuffix('.0')} {cause}", f"write it like {example}")
        return amount

    return AfterValidator(check)


_Seconds = Annotated[values.Duration, _between(0.001, _YEAR_S, "10s or 2m")]
_Bytes = Annotated[int, BeforeValidator(parse_size), _between(1, _MOST_BYTES, "10m")]
_NOT_HUGE = _between(1, _MOST_BYTES, "512m or 4g")


class SnippetOptions(BaseModel):
    """The flags of `runner exec`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    scan: Annotated[str, AfterValidator(_scan_mode)] = Declaration(
        "What to do about risky code: warn, block or off.", group=HelpGroup.MAIN, metavar="MODE"
    ).as_field("warn")
    files: values.Texts = Declaration(
        "A file to put in the working folder, read-only.",
        group=HelpGroup.ACCESS,
        metavar="PATH",
        flag="--file",
        is_path=always,
    ).as_field([])
    out: values.Text | None = Declaration(
        "Copy the files that it makes into this new or empty folder.",
        group=HelpGroup.MAIN,
        metavar="DIR",
        is_path=always,
    ).as_field(None)
    ro: values.Texts = _shared("ro", [])
    allow_host: values.Texts = _shared("allow_host", [], "A host that it may reach.")
    timeout: _Seconds = _shared("timeout", 30, "The time limit.")
    cpu_time: _Seconds | None = _limit(None, "The CPU time of each process. Default: no limit of its own.", "TIME")
    memory: Annotated[values.Memory, _NOT_HUGE, _FROM_SERVE] = _shared("memory", 512 * MIB, "The memory limit.")
    cpus: Annotated[values.Cpus | None, _FROM_SERVE] = _shared("cpus", None)
    processes: Annotated[int, _between(8, 2**20, "64")] = _limit(
        256, "How many processes and threads it may have.", "N"
    )
    disk: Annotated[values.Disk, _NOT_HUGE] = _shared("disk", 256 * MIB, "How much it may write to disk.")
    file_size: _Bytes | None = _limit(None, "The largest file that it may write. Default: the same as --disk.", "SIZE")
    max_output: Annotated[_Bytes, _between(1, GIB, "64k or 1m")] = _limit(
        MIB, "How much of stdout, and of stderr, is kept.", "SIZE"
    )
    policy: Annotated[values.Text | None, _FROM_SERVE_AND_CONFIG] = _shared("policy", None)
    backend: Annotated[str | None, _FROM_SERVE_AND_CONFIG] = _shared(
        "backend", None, "bubblewrap, sbx, docker, podman or e2b."
    )
    image: Annotated[str | None, _FROM_SERVE_AND_CONFIG] = _shared(
        "image", None, "A container image, or an sbx or E2B template."
    )


_INHERITED = {
    key: item
    for key, field in SnippetOptions.model_fields.items()
    for item in field.metadata
    if isinstance(item, _Inherited)
}


class Options(TypedDict, total=False):
    """The same, as keyword arguments. A duration is seconds or text such as ``"2m"``, a size bytes or ``"512m"``."""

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


def resolve(options: Options, home: Home) -> SnippetSettings:
    if unknown := sorted(options.keys() - SnippetOptions.model_fields.keys()):
        fix = f"the options are: {', '.join(SnippetOptions.model_fields)}"
        raise UsageError("bad_option", f"there is no option named {unknown[0]!r}", fix)
    typed = validated(
        SnippetOptions, {key: value for key, value in options.items() if value is not None}, "flag", Path()
    )
    configured = _configured(home.config_file)
    policy = policy_settings((configured | typed).get("policy"))
    given = configured | policy | typed
    chosen = SnippetOptions().model_copy(
        update={key: given[key] for key in SnippetOptions.model_fields if key in given}
    )
    limits = Limits(
        memory=chosen.memory,
        processes=chosen.processes,
        cpus=chosen.cpus,
        disk=chosen.disk,
        required=[name for name in ("memory", "cpus", "processes") if name in given],
        seccomp=policy.get("seccomp", "default"),
        guards=policy.get("require", []),
        regions=policy.get("region", []),
    )
    return SnippetSettings(
        limits=limits,
        timeout=chosen.timeout,
        cpu_time=chosen.cpu_time,
        file_size=min(chosen.file_size or chosen.disk, chosen.disk),
        max_output=chosen.max_output,
        scan=chosen.scan,
        files=[Path(path) for path in dict.fromkeys(chosen.files)],
        ro=[Path(path) for path in dict.fromkeys(chosen.ro)],
        out=Path(chosen.out) if chosen.out else None,
        allow_host=chosen.allow_host,
        backend=chosen.backend,
        image=chosen.image,
    )


def from_serve(flags: Mapping[str, Any]) -> Options:
    """Those flags of `runner serve` that hold for its snippets too."""
    return cast(Options, {key: flags[key] for key in _INHERITED if key in flags})


def _configured(file: Path) -> dict[str, Any]:
    keys = [key for key, inherited in _INHERITED.items() if inherited.from_config]
    in_variables = {key: text for key in keys if (text := os.environ.get(variable_for(key)))}
    in_file = {key: value for key, value in read_table(file).items() if key in keys and key not in in_variables}
    from_file = validated(SnippetOptions, in_file, file, file.parent)
    return from_file | validated(SnippetOptions, in_variables, "environment", Path())
