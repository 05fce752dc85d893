"""Which runs are a repository's. It works on plain JSON, so that `ls` stays quick."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from runner.store.records import Document
from runner.text import storable
from runner.workspace.user_repo.find_repo import RepoLocation, find_repo, nearest_checkout


def belongs_to(folder: Path) -> Callable[[Document], bool]:
    """Whether a run is of the repository that ``folder`` is in. Outside any repository, every run is."""
    repository = repository_at(folder)
    return lambda record: repository is None or is_of(repository, record)


def repository_at(folder: Path) -> RepoLocation | None:
    return find_repo(folder) if shutil.which("git") else nearest_checkout(folder)


def is_of(repository: RepoLocation, record: Document) -> bool:
    root, git_dir = repository
    if storable(str(git_dir)) in (record.get("git_dir"), record.get("started_from")):
        return True
    if f"{record.get('repo')}/".startswith(storable(f"{root}/")):
        return True
    has_moved = not os.path.isdir(record.get("git_dir") or "/")
    return has_moved and os.path.isdir(git_dir / "worktrees" / record["id"])
