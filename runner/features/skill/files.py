"""Copying the skill to where Codex looks, and taking it away. A file that the user has edited is never touched."""

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from runner.errors import Refusal
from runner.features.skill import NAME
from runner.files import read_regular, unlinked_path, write_atomically
from runner.shipped import shipped
from runner.units import MIB

_MANIFEST = ".installed.json"
"""The hash of each file as it was written, which tells an older version's file from an edited one."""


@dataclass
class Changes:
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Edited by the user."""


def skill_files() -> dict[str, bytes]:
    root = shipped(f"skill/{NAME}")
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(root.rglob("*")) if path.is_file()}


def skill_folder(checkout: Path | None) -> Path:
    """In this checkout, or else for every project of the user's."""
    folder = (checkout or Path.home()) / ".agents/skills" / NAME
    # The user's own ~/.agents is often a link into their dotfiles. A repository's links could be anybody's.
    if folder.is_symlink() or (checkout and not folder.resolve().is_relative_to(checkout)):
        raise Refusal("skill_is_linked", f"{folder} is a link, or lies behind one", "remove the link, or keep using it")
    return folder


def install(folder: Path) -> Changes:
    return _bring_to(folder, skill_files())


def uninstall(folder: Path) -> Changes:
    return _bring_to(folder, {})


def _bring_to(folder: Path, wanted: dict[str, bytes]) -> Changes:
    changes, recorded, current = Changes(), _read_manifest(folder), skill_files()
    manifest = {}
    for name in sorted(recorded.keys() | current.keys()):
        path = unlinked_path(folder, name)
        found = _digest_of(path) if path else "behind a link"
        ours = (None, recorded.get(name), _digest(current[name]) if name in current else None)
        if not path or found not in ours:
            changes.kept.append(name)
        elif name in wanted:
            manifest[name] = _digest(wanted[name])
            if found != manifest[name]:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, wanted[name], mode=0o644, sync=False)
                changes.written.append(name)
        elif found:
            path.unlink()
            changes.removed.append(name)
            _remove_if_empty(path.parent)
    if wanted:
        write_atomically(folder / _MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n", mode=0o644, sync=False)
    else:
        (folder / _MANIFEST).unlink(missing_ok=True)
        _remove_if_empty(folder)
    return changes


def _read_manifest(folder: Path) -> dict[str, str]:
    """A damaged one counts as empty, so that whatever differs is kept."""
    try:
        manifest = json.loads(read_regular(folder / _MANIFEST, MIB) or b"{}")
    except ValueError:
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _digest_of(path: Path) -> str | None:
    if not os.path.lexists(path):
        return None
    data = read_regular(path, MIB)
    return "not a file" if data is None else _digest(data)


def _digest(data: bytes) -> str:
    # Git can change the line endings of a skill that is committed, and that is no edit.
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
