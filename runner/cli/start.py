"""`runner start`."""

from pathlib import Path
from typing import Any

from runner.cli import options
from runner.cli.live import progress
from runner.cli.output import AsJson, say, say_json, say_rows
from runner.cli.summary import exit_code_of, report
from runner.cli.trust import ask_for_trust
from runner.config.task import read_task
from runner.errors import UsageError
from runner.preflight.plan import Plan
from runner.preflight.planner import Preflight
from runner.preflight.request import Request
from runner.runs.detached import detach
from runner.runs.supervisor import execute_plan
from runner.store.home import Home
from runner.store.records import read_record
from runner.text import one_line


@options.with_settings()
def start(
    flags: options.Flags,
    task: options.Task = None,
    task_file: options.TaskFile = None,
    worktree: options.Worktree = False,
    base: options.Base = None,
    branch: options.Branch = None,
    include_dirty: options.IncludeDirty = False,
    workspace: options.Folder = None,
    scratch: options.Scratch = False,
    trusted: options.Trusted = False,
    untrusted: options.Untrusted = False,
    detached: options.Detach = False,
    dry_run: options.DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Take one task through the whole lifecycle.

    \b
    Example:
      runner start --worktree "fix the flaky date test" --verify "pytest -q"
    """
    if worktree and (workspace or scratch):
        raise UsageError("bad_option", "--worktree, --workspace and --scratch exclude each other", "choose one")
    text, home = read_task(task, task_file), Home.current()
    request = Request(text, Path.cwd(), flags, base, branch, include_dirty, workspace, scratch, trusted, untrusted)
    plan = Preflight(request, home, ask=None if dry_run else ask_for_trust, may_install=not dry_run).plan()
    return launch(home, plan, detached=detached, dry_run=dry_run, as_json=as_json)


def launch(home: Home, plan: Plan, *, detached: bool, as_json: bool, dry_run: bool = False) -> int:
    if dry_run:
        _show_plan(plan.shown(), as_json=as_json)
        return 0
    if detached:
        record = read_record(detach(home, plan))
        for warning in plan.warnings:
            say(f"warning: {warning}", err=True)
        if as_json:
            say_json(record)
        else:
            say(f" {record['id']}", lead="started:", colour="cyan")
            say_rows(("next", command) for command in (f"runner wait {record['id']}", f"runner logs {record['id']} -f"))
        return 0
    with progress() as listener:
        record = execute_plan(home, plan, listener).model_dump(mode="json")
    report(record, as_json=as_json)
    return exit_code_of(record)


def _show_plan(plan: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        say_json(plan)
        return
    say(" nothing was created", lead="plan:")
    say_rows([("task", one_line(plan["task"])), ("trusted", "yes" if plan["trusted"] else "no")])
    for section in ("workspace", "settings", "limits", "versions"):
        say_rows((section, f"{key} = {value}") for key, value in plan[section].items() if value not in (None, []))
    say_rows(("warnings", warning) for warning in plan["warnings"])
