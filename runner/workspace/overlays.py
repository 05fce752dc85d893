"""Bringing what the agent wrote in an overlaid folder into its worktree, where it is saved or kept like the rest."""

import os
from collections.abc import Mapping
from pathlib import Path

from runner.files import grant_owner, remove_tree, unlinked_path, walk

_LONGEST_PATH = 4000


def surface(tree: Path, overlays: Mapping[str, Path]) -> None:
    """``overlays`` maps each folder of the tree to its mount's scratch folder. The guest must have stopped."""
    for relative, scratch in overlays.items():
        folder, written = unlinked_path(tree, relative), scratch / "upper"
        if not folder or folder.is_symlink() or not folder.is_dir():
            continue
        for name in set(os.listdir(folder)) - {".gitignore"}:  # an earlier attempt's
            remove_tree(folder / name)
        for entry in walk(written, unlock=True):
            # What is neither a file nor a link only marks a deletion.
            if (entry.is_symlink() or entry.is_file()) and len(os.fsencode(entry.path)) < _LONGEST_PATH:
                target = folder / os.path.relpath(entry.path, written)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                grant_owner(entry.path, 0o400)
                os.link(entry.path, target, follow_symlinks=False)
