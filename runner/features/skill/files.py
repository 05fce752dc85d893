"""Copying the skill to where Codex looks, and taking it away. A file that the user has edited is never touched."""

import contextlib
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

from runner.errors import Refusal
from runner.features.skill import NAME
from runner.guest_tree import GuestTree
from runner.shipped import shipped
from runner.store.places import lies_in
from runner.units import MIB

_MANIFEST = ".installed.json"
"""The hash of each file as it was written, which tells an older version's file from an edited one."""
_NOT_A_FILE = "not a file"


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
    if folder.is_symlink() or (checkout and not lies_in(folder, checkout)):
        raise Refusal("skill_is_linked", f"{folder} is a link, or lies behind one", "remove the link, or keep using it")
    return folder


def install(folder: Path) -> Changes:
    return _sync(folder, skill_files())


def uninstall(folder: Path) -> Changes:
    return _sync(folder, {})


def _sync(folder: Path, wanted: dict[str, bytes]) -> Changes:
    if wanted:
        folder.mkdir(parents=True, exist_ok=True)
    tree = GuestTree(folder)  # in a checkout, anybody may have written what is here
    changes = Changes()
    recorded = _read_manifest(tree)
    current = skill_files()
    manifest = {}
    for name in sorted(recorded.keys() | current.keys()):
        found = _digest_of(tree, name)
        ours = (None, recorded.get(name), _digest(current[name]) if name in current else None)
        if found == _NOT_A_FILE or found not in ours:
            changes.kept.append(name)
        elif name in wanted:
            manifest[name] = _digest(wanted[name])
            if found != manifest[name]:
                tree.write(name, wanted[name])
                changes.written.append(name)
        elif found:
            tree.remove(name)
            changes.removed.append(name)
            _remove_if_empty((folder / name).parent)
    if wanted:
        tree.write(_MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
    else:
        if not tree.is_folder(_MANIFEST):
            tree.remove(_MANIFEST)
        _remove_if_empty(folder)
    return changes


def _read_manifest(tree: GuestTree) -> dict[str, str]:
    """A damaged one counts as empty, so that whatever differs is kept."""
    try:
        manifest = json.loads(tree.read(_MANIFEST, MIB) or b"{}")
    except ValueError:
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _digest_of(tree: GuestTree, name: str) -> str | None:
    """``None`` where the name is free."""
    if (data := tree.read(name, MIB)) is not None:
        return _digest(data)
    is_blocked = any(tree.exists(str(above)) and not tree.is_folder(str(above)) for above in Path(name).parents)
    return _NOT_A_FILE if is_blocked or tree.exists(name) else None


def _digest(data: bytes) -> str:
    # Git can change the line endings of a skill that is committed, and that is no edit.
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
