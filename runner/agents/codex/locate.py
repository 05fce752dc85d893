"""Finding the Codex to run, as a folder or a file that can be mounted into a guest."""

import json
import os
import re
import shutil
from pathlib import Path

from runner.agents.codex.host import bundled_package
from runner.agents.programs import LinuxBuild, behind_shim, head_of, host_machine, linux_build
from runner.agents.protocol import Installation
from runner.errors import Refusal, RunnerError
from runner.process import capture

_MANIFEST = "codex-package.json"


def parts_of(codex: Installation) -> dict[str, Path]:
    """What to mount, by its place relative to the installation's root."""
    if codex.package:
        return {"": codex.package}
    # The default model runs its tools through programs that lie beside `codex`.
    beside = [codex.program.with_name(name) for name in ("codex-code-mode-host", "codex-exec-server")]
    return {"bin/codex": codex.program, **{f"bin/{path.name}": path.resolve() for path in beside if path.is_file()}}


def entry_of(codex: Installation) -> str:
    return str(codex.program.relative_to(codex.package)) if codex.package else "bin/codex"


def in_package(package: Path) -> Installation:
    return Installation(program=package / "bin/codex", package=package)


def locate(chosen: str | None) -> Installation:
    """The program that the user named, else their own on PATH, else the bundled one."""
    found = shutil.which(chosen or "codex")
    if found:
        return _behind(Path(found))
    if chosen:
        raise Refusal("no_codex", f"{chosen} is not a program that can be run", "check --codex, or leave it out")
    if package := bundled_package():
        return in_package(package)
    raise Refusal("no_codex", "Codex is not installed", "install it, or pass --codex-version 0.169.0")


def _behind(launcher: Path) -> Installation:
    """Look through links, npm's JavaScript launcher and version managers' shims for the native program."""
    program = behind_shim(launcher, "codex").resolve()
    if launcher_script := _npm_launcher(program):
        machine = host_machine()
        package = launcher_script.parent.parent
        # The native build is a dependency: nested by npm, beside the package under pnpm and bun, inside in old ones.
        for folder in (*package.glob("node_modules/@openai/codex-*"), *package.parent.glob("codex-*"), package):
            for native in (
                *folder.glob(f"vendor/{machine}-*/bin/codex"),
                *folder.glob(f"vendor/{machine}-*/codex/codex"),
            ):
                return Installation(program=native.resolve(), package=native.resolve().parent.parent)
        raise Refusal("no_codex", f"{launcher} has no native build beside it", "npm install -g @openai/codex")
    root = program.parent.parent
    return Installation(program=program, package=root if (root / _MANIFEST).is_file() else None)


def _npm_launcher(program: Path) -> Path | None:
    if program.name == "codex.js":
        return program
    with program.open("rb") as stream:
        start = stream.read(8192)
    # pnpm writes a shell script in place of a link.
    named = start.startswith(b"#!") and re.search(rb'"\$basedir/([^"]*@openai/codex/bin/codex\.js)"', start)
    return (program.parent / os.fsdecode(named[1])).resolve() if named else None


def runs_in_any_linux(program: Path, machine: str) -> bool:
    """Whether it is a static Linux program for that architecture, or a script for `/bin/sh`."""
    build = linux_build(program)
    return build == LinuxBuild(machine, loader=None) if build else head_of(program).startswith(b"#!/bin/sh")


def parse_version(output: str) -> str | None:
    match = re.search(r"^codex(?:-cli)? (\d+\.\d+\.\d+\S*)", output, re.MULTILINE)
    return match[1] if match else None


def read_version(codex: Installation) -> str:
    """The version as the host sees it. The guest confirms it before any login crosses."""
    if codex.package and (codex.package / _MANIFEST).is_file() and os.access(codex.program, os.X_OK):
        return str(json.loads((codex.package / _MANIFEST).read_bytes()).get("version"))
    # Codex makes helper links in its home whenever it starts. This home cannot be written.
    environment = {"PATH": os.environ.get("PATH", os.defpath), "CODEX_HOME": os.devnull}
    try:
        version = parse_version(capture([codex.program, "--version"], timeout=20, env=environment).stdout.decode())
    except (OSError, RunnerError, UnicodeDecodeError):
        version = None
    if not version:
        raise Refusal("no_codex", f"{codex.program} does not answer --version as Codex does", "check --codex")
    return version
