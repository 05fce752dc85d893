"""Installing one exact version of Codex into the cache, through the user's own package index settings."""

import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from runner.codex.locate import Codex, bundled_package, in_package, read_version
from runner.errors import Refusal
from runner.files import remove_tree
from runner.process import capture
from runner.store.claims import exclusively
from runner.text import one_line

_TIMEOUT_S = 900


def _machine() -> str:
    return platform.machine().replace("arm64", "aarch64")


def cache_folder(version: str, cache: Path) -> Path:
    return cache / "codex" / f"{version}-linux-{_machine()}"


def installed(version: str, cache: Path) -> Codex | None:
    """A Linux build of this version that is already here."""
    package = bundled_package() if sys.platform == "linux" else None
    if package and read_version(in_package(package)) == version:
        return in_package(package)
    folder = cache_folder(version, cache)
    return in_package(folder) if folder.is_dir() else None


def install(version: str, cache: Path) -> Codex:
    folder = cache_folder(version, cache)
    draft = folder.with_name(f".{folder.name}.tmp")
    with exclusively(folder.with_name(f".{folder.name}.lock"), timeout=2 * _TIMEOUT_S):
        if ready := installed(version, cache):
            return ready
        failures = []
        fetchers: list[Callable[[str, Path], Path | str]] = [_from_wheel, _from_npm]
        for fetch in fetchers:
            remove_tree(draft)
            try:
                fetched = fetch(version, draft)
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


def _from_wheel(version: str, target: Path) -> Path | str:
    tags = [f"--platform={family}_{_machine()}" for family in ("manylinux_2_17", "manylinux2014", "musllinux_1_1")]
    pip = [sys.executable, "-I", "-m", "pip", "install", "--quiet", "--no-input", "--no-deps", "--only-binary=:all:"]
    done = capture([*pip, *tags, "--target", target, f"openai-codex-cli-bin=={version}"], timeout=_TIMEOUT_S)
    return target / "codex_cli_bin" if done.returncode == 0 else f"pip: {_last_line(done.stderr)}"


def _from_npm(version: str, target: Path) -> Path | str:
    """Some versions are published there alone."""
    if not shutil.which("npm"):
        return "npm is not installed"
    build = f"@openai/codex@{version}-linux-{'x64' if _machine() == 'x86_64' else 'arm64'}"
    options = ["--ignore-scripts", "--force", "--no-audit", "--no-fund", "--no-save", "--loglevel=error"]
    done = capture(["npm", "install", *options, "--prefix", target, build], timeout=_TIMEOUT_S)
    found = next(target.glob("node_modules/@openai/codex/vendor/*/bin/codex"), None)
    return found.parent.parent if found and done.returncode == 0 else f"npm could not install {build}"


def _last_line(output: bytes) -> str:
    lines = output.decode(errors="replace").splitlines()
    return one_line(next((line for line in reversed(lines) if line.startswith("ERROR")), "it failed"))
