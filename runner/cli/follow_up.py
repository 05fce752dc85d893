"""`runner continue`."""

from runner.api import Runner
from runner.cli import options
from runner.cli.output import AsJson, RunId
from runner.cli.start import run_plan
from runner.cli.trust import ask_for_trust
from runner.config.task import read_task
from runner.runs.follow_up import follow_up


@options.with_settings("continue")
def continue_(
    flags: options.Flags,
    run: RunId,
    task: options.Task = None,
    task_file: options.TaskFile = None,
    branch: options.Branch = None,
    trusted: options.Trusted = False,
    detached: options.Detach = False,
    dry_run: options.DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Start a new run from a run's result and Codex thread.

    The flags of that run hold again, unless you type others.
    """
    runner = Runner()
    request = follow_up(runner.home, runner.repo, runner.get(run), read_task(task, task_file), flags, branch, trusted)
    plan = runner.plan(request, ask=None if dry_run else ask_for_trust, may_install=not dry_run)
    return run_plan(runner, plan, detached=detached, dry_run=dry_run, as_json=as_json)
