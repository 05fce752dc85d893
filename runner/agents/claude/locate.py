"""Finding the user's own Claude Code, as the one native file that a guest needs."""

import os
import re
import shutil
import sys
from pathlib import Path

from runner.agents.programs import NPM_MACHINES, behind_shim, head_of, host_machine, linux_build
from runner.errors import Refusal, RunnerError
from runner.process import capture

TESTED_VERSION = "2.1.358"
_PACKAGE = "claude-code"


def locate(chosen: str | None) -> Path | None:
    """The program that the user named, else the one on PATH."""
    found = shutil.which(chosen or "claude")
    if not found and chosen:
        raise Refusal("no_claude", f"{chosen} is not a program that can be run", "check --claude, or leave it out")
    return _behind(Path(found)) if found else None


def parse_version(output: str) -> str | None:
    match = re.search(r"^(\d+\.\d+\.\d+\S*) \(Claude Code\)", output, re.MULTILINE)
    return match[1] if match else None


def read_version(program: Path) -> str:
    """The version as the host sees it. The guest confirms it before the agent starts."""
    # With these, it finds no settings and no login, and can write none.
    environment = {"PATH": os.environ.get("PATH", os.defpath), "HOME": os.devnull, "CLAUDE_CONFIG_DIR": os.devnull}
    try:
        version = parse_version(capture([program, "--version"], timeout=60, env=environment).stdout.decode())
    except (OSError, RunnerError, UnicodeDecodeError):
        version = None
    if not version:
        fix = f"name the native program with --claude, or pass --claude-version {TESTED_VERSION}"
        raise Refusal("no_claude", f"{program} does not answer --version as Claude Code does", fix)
    return version


def runs_on(program: Path, machine: str, *, musl: bool) -> bool:
    """Whether it is a build for that Linux, or a script for `/bin/sh`."""
    build = linux_build(program)
    if not build:
        return head_of(program).startswith(b"#!/bin/sh")
    return build.machine == machine and (build.loader is None or (b"musl" in build.loader) == musl)


def host_has_musl() -> bool:
    build = linux_build(Path("/bin/sh")) if sys.platform == "linux" else None
    return bool(build and build.loader and b"musl" in build.loader)


def _behind(launcher: Path) -> Path:
    """Look through links, version managers' shims and npm's wrapper package."""
    program = behind_shim(launcher, "claude").resolve()
    # pnpm writes a shell script in place of a link.
    if named := re.search(rb'\A#!.*"\$basedir/([^"]*@anthropic-ai/claude-code/[^"]+)"', head_of(program), re.DOTALL):
        program = (program.parent / os.fsdecode(named[1])).resolve()
    package = next((folder for folder in program.parents[:2] if folder.name == _PACKAGE), None)
    if not package or package.parent.name != "@anthropic-ai" or (program.is_file() and linux_build(program)):
        return program
    # Where npm has run no install script, the wrapper is a stub, and the native build only a dependency.
    build = f"{_PACKAGE}-{sys.platform}-{NPM_MACHINES.get(host_machine())}{'-musl' if host_has_musl() else ''}"
    for folder in (package / "node_modules/@anthropic-ai", package.parent):
        if (folder / build / "claude").is_file():
            return (folder / build / "claude").resolve()
    fix = f"npm install -g @anthropic-ai/claude-code, or pass --claude-version {TESTED_VERSION}"
    raise Refusal("no_claude", f"{launcher} has no native build beside it", fix)
