"""`runner delegate`. Codex's rule gives a model every option here, so none may widen reach or grant trust."""

from typing import Annotated

import typer

from runner.api import Runner
from runner.cli import options
from runner.cli.output import AsJson, complete_run_id
from runner.cli.start import run_plan
from runner.features.skill.delegation import plan_delegation

_TASK_FILE = "Read the task from a regular file in the repository."
_VERIFY = "A check to run at the repository's root, after those in runner.toml. Repeatable."
_AUTH = "lease or broker, so that runs work side by side. Refused where the settings give the guest less."
_CONTINUE = "Go on from this run's result and conversation. Refused if that run was given more than the settings give."


def delegate(
    task: options.Task = None,
    task_file: Annotated[str | None, typer.Option(metavar="FILE", help=_TASK_FILE)] = None,
    base: options.Base = None,
    include_dirty: options.IncludeDirty = False,
    verify: Annotated[list[str] | None, typer.Option(metavar="CMD", help=_VERIFY)] = None,
    auth: Annotated[str | None, typer.Option(metavar="MODE", help=_AUTH)] = None,
    continued: Annotated[
        str | None, typer.Option("--continue", metavar="ID", help=_CONTINUE, autocompletion=complete_run_id)
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Start a task in a trusted repository, and return at once. It is `start` with only the options safe for a model.

    Mounts, hosts and variables come from the user's settings and the trusted runner.toml alone.

    \b
    Example:
      runner delegate "fix the flaky date test" --verify "pytest -q" --json
    """
    runner = Runner()
    plan = plan_delegation(
        runner,
        task=task,
        task_file=task_file,
        base=base,
        include_dirty=include_dirty,
        checks=verify or [],
        auth=auth,
        continued=continued,
    )
    return run_plan(runner, plan, detached=True, as_json=as_json)
