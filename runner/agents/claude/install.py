"""Choosing the Claude Code for a guest, and installing one version into the cache, through the user's own npm.

Its licence is Anthropic's own, so it is neither shipped nor fetched unasked.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

from runner.agents.claude.locate import TESTED_VERSION, host_has_musl, locate, read_version, runs_on
from runner.agents.programs import NPM_MACHINES, host_machine, npm_install
from runner.config.settings import Settings
from runner.errors import Refusal
from runner.files import remove_tree, sync_disks
from runner.process import capture
from runner.store.locks import exclusively
from runner.text import one_line

_TIMEOUT_S = 900


@dataclass(frozen=True)
class Build:
    version: str
    machine: str
    musl: bool

    @property
    def platform(self) -> str:
        return f"linux-{NPM_MACHINES[self.machine]}{'-musl' if self.musl else ''}"

    def program_in(self, cache: Path) -> Path:
        return cache / "claude" / f"{self.version}-{self.platform}" / "claude"


def find_claude(
    settings: Settings, cache: Path, machine: str | None, *, musl: bool, may_install: bool
) -> tuple[Path, str]:
    """``machine`` and ``musl`` describe the guest, unless it runs the host's own programs."""
    if wanted := None if settings.claude else settings.claude_version:
        build = _build_for(wanted, machine, musl)
        return install(build, cache) if may_install else build.program_in(cache), wanted
    program = locate(settings.claude)
    if not program:
        fix = f"install it, or pass --claude-version {TESTED_VERSION}, which has your npm put it in the runner's cache"
        raise Refusal("no_claude", "Claude Code is not installed", fix)
    version = read_version(program)
    if settings.claude_version not in (None, version):
        message = f"{program} is Claude Code {version}, not {settings.claude_version}"
        raise Refusal("no_claude", message, "leave out --claude")
    if not machine or runs_on(program, machine, musl=musl):
        return program, version
    build = _build_for(version, machine, musl)
    if not build.program_in(cache).is_file():
        fix = f"pass --claude-version {version} once, which has your npm put that build in the runner's cache"
        raise Refusal("no_claude", f"the guest needs Claude Code's {build.platform} build, which {program} is not", fix)
    return build.program_in(cache), version


def install(build: Build, cache: Path) -> Path:
    program = build.program_in(cache)
    folder = program.parent
    draft = folder.with_name(f".{folder.name}.tmp")
    with exclusively(folder.with_name(f".{folder.name}.lock"), timeout=2 * _TIMEOUT_S):
        if not program.is_file():
            remove_tree(draft)
            try:
                fetched = _fetch(build, draft)
                sync_disks(fetched)  # or a power cut could leave half a program under the final name
                remove_tree(folder)
                fetched.rename(folder)
            finally:
                remove_tree(draft)
    return program


def _build_for(version: str, machine: str | None, musl: bool) -> Build:
    build = Build(version, machine, musl) if machine else Build(version, host_machine(), host_has_musl())
    if build.machine not in NPM_MACHINES:
        message = f"Claude Code has no build for a guest on {build.machine}"
        raise Refusal("no_claude", message, "use an x86_64 or aarch64 image")
    return build


def _fetch(build: Build, target: Path) -> Path:
    if not shutil.which("npm"):
        message = "--claude-version installs with npm, which is not on PATH"
        raise Refusal("no_claude", message, "install Node.js, or name a Claude Code with --claude")
    package = f"@anthropic-ai/claude-code-{build.platform}"
    done = capture(npm_install(f"{package}@{build.version}", target), timeout=_TIMEOUT_S)
    folder = target / "node_modules" / package
    if done.returncode or not (folder / "claude").is_file():
        said = one_line(" ".join(done.stderr.decode(errors="replace").splitlines()[:2])) or "it has no program"
        fix = f"check the version and your network; `npm view {package} versions` lists what there is"
        raise Refusal("no_claude", f"Claude Code {build.version} could not be installed: {said}", fix)
    return folder
