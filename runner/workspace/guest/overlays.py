"""Bringing what the agent wrote in an overlaid folder into its worktree, where it is saved or kept like the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.guest_tree import GuestTree


@dataclass(frozen=True)
class Overlay:
    folder: str
    stored: Path
    """What set-up made, which the guest saw below its own changes."""
    scratch: Path

    def shows_stored(self, path: str) -> bool:
        """Whether the guest still saw the stored file at this path of the overlay."""
        written = GuestTree(self.scratch / "upper", unlock=True)
        for folder in map(str, PurePosixPath(path).parents[:-1]):
            was_removed = written.exists(folder) and not written.is_folder(folder)
            if was_removed or written.folder_attribute(folder, "user.overlay.opaque") == b"y":
                return False
        entry = GuestTree(self.stored).entry(path)
        return entry is not None and not entry.is_folder and not written.exists(path)


def restore_tracked(tree: Path, overlays: Iterable[Overlay], paths: Iterable[str]) -> None:
    """After `merge_into_worktree`: bring in those of set-up's own files that the guest has put under git."""
    worktree = GuestTree(tree, unlock=True)
    by_folder = {overlay.folder: overlay for overlay in overlays}
    for path in paths:
        overlay = next((by_folder[str(up)] for up in PurePosixPath(path).parents if str(up) in by_folder), None)
        if overlay and not worktree.exists(path) and overlay.shows_stored(inside := path[len(overlay.folder) + 1 :]):
            GuestTree(overlay.stored).copy(inside, worktree, path)


def merge_into_worktree(tree: Path, overlays: Mapping[str, Path]) -> None:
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
