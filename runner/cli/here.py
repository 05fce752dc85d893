"""The front door for commands that name their run, and so work from any folder."""

import os

from runner.api.runner import Runner


def runner_here() -> Runner:
    """Also in a folder that has been removed, as a run's worktree is by `runner clean`."""
    try:
        return Runner()
    except FileNotFoundError:
        return Runner(repo=os.sep)
