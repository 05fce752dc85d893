"""`runner delegate`. Codex's rule gives a model every option here, so none may widen reach or grant trust."""

from pathlib import Path
from typing import Annotated

import typer

from runner.cli import options
from runner.cli.output import AsJson
from runner.cli.start import launch
from runner.features.skill.delegation import plan_delegation
from runner.store.home import Home

_TASK_FILE = "Read the task from a regular file in the repository."
_VERIFY = "A check to run at the repository's root, after those in runner.toml. Repeatable."


def delegate(
    task: options.Task = None,
    task_file: Annotated[str | None, typer.Option(metavar="FILE", help=_TASK_FILE)] = None,
    base: options.Base = None,
    include_dirty: options.IncludeDirty = False,
    verify: Annotated[list[str] | None, typer.Option(metavar="CMD", help=_VERIFY)] = None,
    as_json: AsJson = False,
) -> int:
    """Start a task in a trusted repository and return: the narrow entry for Codex.

    Mounts, hosts and the login mode come from the user's settings and the trusted runner.toml alone.

    \b
    Example:
      runner delegate "fix the flaky date test" --verify "pytest -q" --json
    """
    home = Home.current()
    plan = plan_delegation(
        home, Path.cwd(), task=task, task_file=task_file, base=base, include_dirty=include_dirty, checks=verify or []
    )
    return launch(home, plan, detached=True, as_json=as_json)
