"""Which run a name means. `last` is the newest that was started from this repository, or the machine's outside any.

Where that is one of several candidates, `last` means their group, as the group's own id does.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from runner.errors import RunnerError, UsageError
from runner.files import private_folder
from runner.runs.listing import is_of, repository_at
from runner.store.home import Home, RunPaths
from runner.store.records import read_all, read_record
from runner.text import storable

if TYPE_CHECKING:
    from runner.models import Group


def find_run(home: Home, name: str, folder: Path) -> RunPaths:
    """The run that ``name`` means to somebody in ``folder``. A group stands for its leading candidate."""
    found = find_run_or_group(home, name, folder)
    if isinstance(found, RunPaths):
        return found
    from runner.runs.candidates.comparison import compare

    return home.run(compare(home, found).leading.id)


def find_run_or_group(home: Home, name: str, folder: Path) -> "RunPaths | Group":
    if name == "last":
        paths = _last(home, folder)
        return group_of([paths]) or paths
    try:
        return home.find(name)
    except UsageError:
        if group := group_of(home.find_members(name)):
            return group
        raise


def group_of(runs: Iterable[RunPaths]) -> "Group | None":
    """By the first whose record can be read."""
    for paths in runs:
        with contextlib.suppress(RunnerError):
            if stored := read_record(paths).get("group"):
                from runner.models import Group  # late, since `show` loads no model

                return Group(**stored)
    return None


def _last(home: Home, folder: Path) -> RunPaths:
    repository = repository_at(folder)
    if repository is None:
        return home.find("last")
    link = _link(home, storable(str(repository.git_dir)))
    if link.is_dir():
        return home.run(link.resolve().name)
    # That run was cleaned away, the repository has moved, or an earlier release made its runs.
    records = [record for record in read_all(home) if isinstance(record, dict) and is_of(repository, record)]
    records = [record for record in records if record.get("kind") != "shell"]
    tasks = [record for record in records if record.get("kind", "task") == "task"]
    if newest := max(tasks or records, key=lambda record: str(record["created_at"]), default=None):
        return home.run(newest["id"])
    raise UsageError("no_such_run", "this repository has no runs yet", 'runner start "your task", or runner ls --all')


def remember(paths: RunPaths, git_dirs: list[str]) -> None:
    """As the last run of the machine, and of these repositories."""
    paths.home.remember_last(paths.id)
    for git_dir in git_dirs:
        link = _link(paths.home, git_dir)
        private_folder(link.parent)
        draft = paths.private / "last"
        draft.symlink_to(os.path.relpath(paths.evidence, link.parent))
        draft.replace(link)


def _link(home: Home, git_dir: str) -> Path:
    return home.root / "last-of" / hashlib.sha256(git_dir.encode()).hexdigest()[:16]
