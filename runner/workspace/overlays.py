"""Bringing what the agent wrote in an overlaid folder into its worktree, where it is saved or kept like the rest."""

from collections.abc import Mapping
from pathlib import Path

from runner.guest_tree import GuestTree


def surface(tree: Path, overlays: Mapping[str, Path]) -> None:
    """``overlays`` maps each folder of the tree to its mount's scratch folder. The guest must have stopped."""
    worktree = GuestTree(tree, unlock=True)
    for folder, scratch in overlays.items():
        if not worktree.is_folder(folder):
            continue
        written = GuestTree(scratch / "upper", unlock=True)
        for entry in list(worktree.entries(folder)):
            # All is an earlier attempt's, but for the rule by which the host's git ignores the folder.
            is_rule = entry.name == ".gitignore" and entry.is_file and not written.is_folder(".gitignore")
            if not is_rule:
                worktree.remove(entry.path)
        for entry in written.walk():
            if entry.is_file or entry.is_link:  # any other kind only marks a deletion
                worktree.remove(f"{folder}/{entry.path}")
                written.hard_link(entry.path, worktree, f"{folder}/{entry.path}")
