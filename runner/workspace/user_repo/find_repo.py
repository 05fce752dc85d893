"""Which repository a folder is in: enough to sort runs by."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

_TIMEOUT_S = 10


class RepoLocation(NamedTuple):
    root: Path
    """The checkout, or the git directory where there is none."""
    git_dir: Path
    """The one that all its worktrees share."""


def find_repo(folder: Path) -> RepoLocation | None:
    git_dir = _ask_git(folder, "--git-common-dir")
    if git_dir is None:
        return None
    return RepoLocation(_ask_git(folder, "--show-toplevel") or git_dir, git_dir)


def _ask_git(folder: Path, question: str) -> Path | None:
    # Not through `Git`, since loading GitPython would slow `runner ls` down. `rev-parse` runs no hook.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "rev-parse", "--path-format=absolute", question]
    try:
        answer = subprocess.check_output(command, cwd=folder, env=env, stderr=subprocess.DEVNULL, timeout=_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        return None
    return Path(os.fsdecode(answer).removesuffix("\n")).resolve()
