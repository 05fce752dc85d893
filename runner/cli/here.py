"""For commands that name their run, and so work from any folder. Each function imports only what it needs."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.api.runner import Runner
    from runner.store.home import RunPaths


def runner_here() -> "Runner":
    from runner.api.runner import Runner

    return Runner(repo=_folder())


def run_named(name: str) -> "RunPaths":
    from runner.runs.last import find_run
    from runner.store.home import Home

    return find_run(Home.current(), name, _folder())


def _folder() -> Path:
    """The current one may have been removed, as a run's worktree is by `runner clean`."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path(os.sep)
