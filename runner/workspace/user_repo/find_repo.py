"""Which repository a folder is in: enough to sort runs by."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from runner.workspace.git_variables import REDIRECTING

_TIMEOUT_S = 10


class RepoLocation(NamedTuple):
    root: Path
    """The checkout, or the git directory where there is none."""
    git_dir: Path
    """The one that all its worktrees share."""


def find_repo(folder: Path) -> RepoLocation | None:
    """``None`` outside any repository, and where git is not installed."""
    try:
        git_dir = _ask_git(folder, "--git-common-dir")
    except FileNotFoundError:
        return None
    except subprocess.CalledProcessError as error:
        return None if b"not a git repository" in error.stderr else nearest_checkout(folder)
    except (OSError, subprocess.TimeoutExpired):
        return nearest_checkout(folder)
    try:
        return RepoLocation(_ask_git(folder, "--show-toplevel"), git_dir)
    except (OSError, subprocess.SubprocessError):
        return RepoLocation(git_dir, git_dir)


def nearest_checkout(folder: Path) -> RepoLocation:
    """By path alone, where git cannot say. To call it outside any repository would make every run its own."""
    folder = folder.resolve()
    root = next((place for place in (folder, *folder.parents) if os.path.lexists(place / ".git")), None)
    return RepoLocation(root, root / ".git") if root else RepoLocation(folder, folder)


def _ask_git(folder: Path, question: str) -> Path:
    # Not through `Git`, since loading GitPython would slow `runner ls` down. `rev-parse` runs no hook.
    env = {name: value for name, value in os.environ.items() if not REDIRECTING.fullmatch(name)}
    env["LC_ALL"] = "C"  # only its words tell "no repository" from git's other refusals
    command = ["git", "rev-parse", "--path-format=absolute", question]
    answer = subprocess.check_output(command, cwd=folder, env=env, stderr=subprocess.PIPE, timeout=_TIMEOUT_S)
    return Path(os.fsdecode(answer).removesuffix("\n")).resolve()
