"""Which runs are a repository's. It works on plain JSON, so that `ls` stays quick."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from runner.store.records import Document
from runner.text import storable
from runner.workspace.user_repo.find_repo import find_repo, nearest_checkout


def belongs_to(folder: Path) -> Callable[[Document], bool]:
    """Whether a run is of the repository that ``folder`` is in. Outside any repository, every run is."""
    found = find_repo(folder) if shutil.which("git") else nearest_checkout(folder)
    if not found:
        return lambda record: True
    root, git_dir = found

    def is_here(record: Document) -> bool:
        if record.get("git_dir") == storable(str(git_dir)):
            return True
        if f"{record.get('repo')}/".startswith(storable(f"{root}/")):
            return True
        has_moved = not os.path.isdir(record.get("git_dir") or "/")
        return has_moved and os.path.isdir(git_dir / "worktrees" / record["id"])

    return is_here
