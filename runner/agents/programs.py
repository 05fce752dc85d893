"""An agent's program on the host: what is behind its name, where it can run, and how npm fetches it."""

import os
import platform
import shutil
import struct
from pathlib import Path
from typing import NamedTuple

from runner.process import capture

NPM_MACHINES = {"x86_64": "x64", "aarch64": "arm64"}
_VERSION_MANAGERS = ("mise", "asdf", "volta", "nodenv")
_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
_NAMES_LOADER = 3
_HEAD = 4096


class LinuxBuild(NamedTuple):
    machine: str | None
    loader: bytes | None
    """The path of its C library's loader. A static program has none."""


def host_machine() -> str:
    return platform.machine().replace("arm64", "aarch64")


def behind_shim(launcher: Path, name: str) -> Path:
    """The program that a version manager's shim would start. Any other file stands for itself."""
    for manager in _VERSION_MANAGERS:
        is_shim = launcher.parent.name == "shims" or launcher.resolve().name == "volta-shim"
        if is_shim and manager in str(launcher) and shutil.which(manager):
            answer = os.fsdecode(capture([manager, "which", name], timeout=20).stdout).strip()
            if os.path.isfile(answer):
                return Path(answer)
    return launcher


def npm_install(package: str, target: Path) -> list[str | Path]:
    """The command. `--force` lets in a build for another system than this one."""
    options = ["--ignore-scripts", "--force", "--no-audit", "--no-fund", "--no-save", "--loglevel=error"]
    return ["npm", "install", *options, "--prefix", target, package]


def head_of(program: Path) -> bytes:
    with program.open("rb") as stream:
        return stream.read(_HEAD)


def linux_build(program: Path) -> LinuxBuild | None:
    """``None`` for all but a 64-bit ELF file."""
    head = head_of(program)
    if not head.startswith(b"\x7fELF\x02\x01"):
        return None
    try:
        built_for, table, entry_size, entries = struct.unpack_from("<18xH12xQ14xHH", head)
        segments = [struct.unpack_from("<I4xQ16xQ", head, table + entry_size * index) for index in range(entries)]
    except struct.error:
        return None
    loaders = (head[start : start + size] for kind, start, size in segments if kind == _NAMES_LOADER)
    return LinuxBuild(_ELF_MACHINES.get(built_for), next(loaders, None))
