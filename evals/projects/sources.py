"""Fetching a source package by name and version, with the package manager that this machine has set up for it."""

import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path


class Unavailable(Exception):
    pass


def unpacked(registry: str, name: str, version: str, downloads: Path, target: Path) -> None:
    folder = downloads / f"{registry}-{name}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    fetch, pattern = _REGISTRIES[registry]
    if not any(folder.glob(pattern)):
        fetch(name, version, folder)
    target.mkdir()
    _run(target, "tar", "--extract", "--strip-components=1", "--no-same-owner", f"--file={next(folder.glob(pattern))}")


def _pypi(name: str, version: str, folder: Path) -> None:
    _run(folder, sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name, f"{name}=={version}")


def _npm(name: str, version: str, folder: Path) -> None:
    _run(folder, "npm", "pack", f"{name}@{version}")


def _debian(name: str, version: str, folder: Path) -> None:
    """From the machine's own Debian archives, with lists of our own, so that it needs neither root nor `deb-src`."""
    apt = folder.parent / "apt"
    places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "parts", "State::Lists": "lists", "Cache": "cache"}
    options = [f"-oDir::{key}={apt / place}" for key, place in places.items()]
    if not any(apt.glob("lists/*Sources*")):
        for place in ("parts", "lists/partial", "cache"):
            (apt / place).mkdir(parents=True, exist_ok=True)
        form = "deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)"
        lines = _run(folder, "apt-get", "indextargets", "--format", form, "Origin: Debian", "Identifier: Packages")
        (apt / "sources.list").write_text("\n".join(sorted(set(lines.splitlines()))))
        _run(folder, "apt-get", *options, "update")
    # Only the upstream version is pinned, since the archive drops a revision once it has a newer one.
    listed = re.findall(r"(?m)^Version: (\S+)", _run(folder, "apt-cache", *options, "showsrc", "--only-source", name))
    if not (revisions := [entry for entry in listed if re.match(rf"{re.escape(version)}[-+~]", entry)]):
        raise Unavailable(f"this Debian release has no {name} {version}")
    _run(folder, "apt-get", *options, "source", "--download-only", "--only-source", f"{name}={revisions[0]}")


def _run(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise Unavailable(done.stderr.strip()[-300:])
    return done.stdout


_REGISTRIES: dict[str, tuple[Callable[[str, str, Path], None], str]] = {
    "PyPI": (_pypi, "*.tar.gz"),
    "npm": (_npm, "*.tgz"),
    "Debian": (_debian, "*.orig.tar.*z"),
}
