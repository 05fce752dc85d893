"""`runner start`."""

from typing import Any

from runner.api import Runner
from runner.cli import options
from runner.cli.live import progress
from runner.cli.output import AsJson, say, say_json, say_rows
from runner.cli.summary import show_result
from runner.cli.trust import ask_for_trust
from runner.config.task import read_task
from runner.errors import RunnerError, UsageError
from runner.models import RunRecord
from runner.outcomes import State
from runner.preflight.plan import Plan
from runner.preflight.request import Request
from runner.runs.candidates import lineup
from runner.store.records import read_record
from runner.text import one_line


@options.with_settings("start", every_value_of=lineup.KEYS)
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
    candidates: options.Candidates = None,
    detached: options.Detach = False,
    dry_run: options.DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Have the agent do one task in a sandbox, and check the result.

    \b
    Examples:
      runner start --worktree "fix the flaky date test" --verify "pytest -q"
      runner start "fix the flaky date test" --candidates 4 --agent codex --agent claude
    """
    if worktree and (workspace or scratch):
        raise UsageError("bad_option", "--worktree, --workspace and --scratch exclude each other", "choose one")
    repeated = {key: flags.pop(key) for key in lineup.KEYS if key in flags}
    entries = [lineup.last_of(repeated)] if candidates is None else lineup.deal(candidates, repeated)
    runner = Runner()
    request = Request(
        read_task(task, task_file),
        runner.repo,
        flags,
        base=base,
        branch=branch,
        include_dirty=include_dirty,
        workspace=workspace,
        scratch=scratch,
        trusted=trusted,
        untrusted=untrusted,
    )
    plans = runner.plan_candidates(request, entries, ask=None if dry_run else ask_for_trust, may_install=not dry_run)
    if not plans[0].group:
        return run_plan(runner, plans[0], detached=detached, dry_run=dry_run, as_json=as_json)
    from runner.cli import start_candidates

    if dry_run:
        _show_plan(start_candidates.shown(plans), as_json=as_json)
    elif detached:
        start_candidates.detach_group(runner, plans, as_json=as_json)
    else:
        return start_candidates.run_group(runner, plans, as_json=as_json)
    return 0


def run_plan(runner: Runner, plan: Plan, *, detached: bool, as_json: bool, dry_run: bool = False) -> int:
    if dry_run:
        _show_plan(plan.shown(), as_json=as_json)
        return 0
    if detached:
        _show_launch(runner, runner.launch(plan, detached=True).record, as_json=as_json)
        return 0
    with progress() as listener:
        record = runner.execute(plan, listener)
    return show_result(record, as_json=as_json)


def _show_launch(runner: Runner, record: RunRecord, *, as_json: bool) -> None:
    for warning in record.warnings:
        say(f"warning: {warning}", err=True)
    if as_json:
        say_json(record.model_dump(mode="json"))
        return
    say(f" {record.id}", lead="queued:" if record.queued_behind else "started:", colour="cyan")
    say_rows(("behind", _describe_run_ahead(runner, other)) for other in record.queued_behind)
    if record.queued_behind and record.workspace != "directory":
        say_rows([("note", "runs with one login take turns; --auth lease would not wait")])
    say_rows(("next", command) for command in (f"runner wait {record.id}", f"runner logs {record.id} -f"))


def _describe_run_ahead(runner: Runner, run_id: str) -> str:
    try:
        other = read_record(runner.home.run(run_id))
    except RunnerError:
        return run_id
    if other["state"] in (State.INTERRUPTED, State.PRESERVED):
        return f"{run_id}, which has stopped but is not settled: runner diagnose {run_id}"
    return f"{run_id} ({other.get('phase') or 'starting'}): {one_line(other['task'], 60)}"


def _show_plan(plan: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        say_json(plan)
        return
    say(" nothing was created", lead="plan:")
    say_rows([("task", one_line(plan["task"])), ("trusted", "yes" if plan["trusted"] else "no")])
    for section in ("workspace", "settings", "limits", "versions"):
        say_rows((section, f"{key} = {value}") for key, value in plan[section].items() if value not in (None, []))
    say_rows(("candidates", _own_settings(candidate["settings"])) for candidate in plan.get("candidates", ()))
    say_rows(("warnings", warning) for warning in plan["warnings"])


def _own_settings(settings: dict[str, Any]) -> str:
    return one_line(", ".join(f"{key} = {settings[key]}" for key in lineup.KEYS if settings.get(key)), 400)
