"""`runner continue`."""

from runner.cli import options
from runner.cli.output import AsJson, RunId
from runner.cli.runs import find_run
from runner.cli.start import launch
from runner.cli.trust import ask_for_trust
from runner.config.task import read_task
from runner.preflight.planner import Preflight
from runner.runs.follow_up import follow_up
from runner.store.home import Home


@options.with_settings()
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
    home = Home.current()
    request = follow_up(find_run(run), read_task(task, task_file), flags, branch=branch, trusted=trusted)
    plan = Preflight(request, home, ask=None if dry_run else ask_for_trust, may_install=not dry_run).plan()
    return launch(home, plan, detached=detached, dry_run=dry_run, as_json=as_json)
