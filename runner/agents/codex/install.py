"""Installing one exact version of Codex into the cache, through the user's own package index settings."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from runner.agents.codex.host import bundled_package
from runner.agents.codex.locate import in_package, locate, read_version, runs_in_any_linux
from runner.agents.programs import NPM_MACHINES, host_machine, npm_install
from runner.agents.protocol import Installation
from runner.config.settings import Settings
from runner.errors import Refusal
from runner.files import remove_tree
from runner.process import capture
from runner.store.locks import exclusively
from runner.text import one_line

_TIMEOUT_S = 900


def find_codex(settings: Settings, cache: Path, machine: str | None, *, may_install: bool) -> tuple[Installation, str]:
    """Where the host's Codex cannot run in the guest, as on macOS, the guest gets the same version's Linux build."""
    wanted = settings.codex_version
    if settings.codex or not wanted:
        codex = locate(settings.codex)
        version = read_version(codex)
        if wanted and version != wanted:
            raise Refusal("no_codex", f"{codex.program} is Codex {version}, not {wanted}", "leave out --codex")
        if not machine or runs_in_any_linux(codex.program, machine):
            return codex, version
        wanted = version
    if found := installed(wanted, cache, machine):
        return found, wanted
    if may_install:
        return install(wanted, cache, machine), wanted
    return in_package(cache_folder(wanted, cache, machine)), wanted


def cache_folder(version: str, cache: Path, machine: str | None = None) -> Path:
    """Here and below, ``machine`` is the guest's architecture. The default is the host's."""
    return cache / "codex" / f"{version}-linux-{machine or host_machine()}"


def installed(version: str, cache: Path, machine: str | None = None) -> Installation | None:
    """A Linux build of this version that is already here."""
    package = bundled_package() if sys.platform == "linux" and machine in (None, host_machine()) else None
    if package and read_version(in_package(package)) == version:
        return in_package(package)
    folder = cache_folder(version, cache, machine)
    return in_package(folder) if folder.is_dir() else None


def install(version: str, cache: Path, machine: str | None = None) -> Installation:
    machine = machine or host_machine()
    if machine not in NPM_MACHINES:
        raise Refusal("no_codex", f"Codex has no build for a guest on {machine}", "use an x86_64 or aarch64 image")
    folder = cache_folder(version, cache, machine)
    draft = folder.with_name(f".{folder.name}.tmp")
    with exclusively(folder.with_name(f".{folder.name}.lock"), timeout=2 * _TIMEOUT_S):
        if ready := installed(version, cache, machine):
            return ready
        failures = []
        fetchers: list[Callable[[str, str, Path], Path | str]] = [_from_wheel, _from_npm]
        for fetch in fetchers:
            remove_tree(draft)
            try:
                fetched = fetch(version, machine, draft)
                if isinstance(fetched, Path):
                    return in_package(fetched.rename(folder))
                failures.append(fetched)
            finally:
                remove_tree(draft)
    raise Refusal(
        "no_codex",
        f"Codex {version} could not be installed ({'; '.join(failures)})",
        "check the version and your network; `pip index versions openai-codex-cli-bin` lists what there is",
    )


def _from_wheel(version: str, machine: str, target: Path) -> Path | str:
    tags = [f"--platform={family}_{machine}" for family in ("manylinux_2_17", "manylinux2014", "musllinux_1_1")]
    pip = [sys.executable, "-I", "-m", "pip", "install", "--quiet", "--no-input", "--no-deps", "--only-binary=:all:"]
    done = capture([*pip, *tags, "--target", target, f"openai-codex-cli-bin=={version}"], timeout=_TIMEOUT_S)
    return target / "codex_cli_bin" if done.returncode == 0 else f"pip: {_last_line(done.stderr)}"


def _from_npm(version: str, machine: str, target: Path) -> Path | str:
    """Some versions are published there alone."""
    if not shutil.which("npm"):
        return "npm is not installed"
    build = f"@openai/codex@{version}-linux-{NPM_MACHINES[machine]}"
    done = capture(npm_install(build, target), timeout=_TIMEOUT_S)
    found = next(target.glob("node_modules/@openai/codex/vendor/*/bin/codex"), None)
    return found.parent.parent if found and done.returncode == 0 else f"npm could not install {build}"


def _last_line(output: bytes) -> str:
    lines = output.decode(errors="replace").splitlines()
    return one_line(next((line for line in reversed(lines) if line.startswith("ERROR")), "it failed"))
