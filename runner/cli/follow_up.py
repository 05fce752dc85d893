"""`runner continue`."""

from typing import Annotated

import typer

from runner.api import Runner
from runner.cli import options
from runner.cli.output import AsJson, RunId
from runner.cli.start import run_plan
from runner.cli.trust import ask_for_trust
from runner.config.task import read_task
from runner.runs.follow_up import follow_up, onto

_ONTO = "Merge the work onto this commit first. Conflicts go to the agent. A clean merge needs no task, and is checked."


@options.with_settings("continue")
def continue_(
    flags: options.Flags,
    run: RunId,
    task: options.Task = None,
    task_file: options.TaskFile = None,
    ref: Annotated[str | None, typer.Option("--onto", metavar="REF", help=_ONTO)] = None,
    branch: options.Branch = None,
    trusted: options.Trusted = False,
    detached: options.Detach = False,
    dry_run: options.DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Start a new run from a run's result and conversation.

    The options of that run hold again, unless you type others.
    """
    runner = Runner()
    record = runner.handle(run).record
    needs_task = ref is None or task is not None or task_file is not None
    text = read_task(task, task_file) if needs_task else ""
    request = follow_up(runner.home, runner.repo, record, text, flags, branch, trusted)
    if ref is not None:
        request = onto(request, record, ref)
    plan = runner.plan(request, ask=None if dry_run else ask_for_trust, may_install=not dry_run)
    return run_plan(runner, plan, detached=detached, dry_run=dry_run, as_json=as_json)
