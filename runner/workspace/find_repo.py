"""The repository that a folder is in, from its files alone: enough to sort runs by, and quicker than loading git."""

import os
from pathlib import Path

from runner.guest_tree import GuestTree


def find_without_git(folder: Path) -> tuple[Path, Path] | None:
    """The checkout or bare clone, and the git directory that all its worktrees share."""
    for root in (folder.resolve(), *folder.resolve().parents):
        for git_dir in (_followed(root, ".git", "gitdir: ") or root / ".git", root):
            shared = _followed(git_dir, "commondir", "") or git_dir
            if os.path.isfile(git_dir / "HEAD") and os.path.isdir(shared / "objects"):
                return root, shared.resolve()
    return None


def _followed(folder: Path, name: str, prefix: str) -> Path | None:
    pointer = GuestTree(Path(os.path.realpath(folder))).read(name, 8192)
    return folder / os.fsdecode(pointer).removeprefix(prefix).removesuffix("\n") if pointer else None
