"""`runner batch`."""

import collections
import contextlib
import json
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli import options
from runner.cli.live import redrawn
from runner.cli.output import AsJson, is_terminal, say, say_json, say_rows, say_table, write
from runner.errors import RunnerError
from runner.outcomes import Outcome, State
from runner.process import cancelled_by_signals
from runner.store.home import Home
from runner.store.records import load_record
from runner.text import counted, one_line

if TYPE_CHECKING:
    from runner.features.batch.flow import Batch, Row
    from runner.features.batch.launch import Launch


@options.with_settings("batch")
def batch(
    flags: options.Flags,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="TOML with [[tasks]], or JSON Lines.")],
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", metavar="N", min=1, help="Runs at a time. Default: the CPUs, up to 8 locally."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with this file's batch, with its options.")] = False,
    restart: Annotated[bool, typer.Option("--restart", help="Give up an unfinished batch, and start over.")] = False,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Ray cluster at HOST:PORT.")] = None,
    worktree: options.Worktree = False,
    base: options.Base = None,
    trusted: options.Trusted = False,
    untrusted: options.Untrusted = False,
    dry_run: options.DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Run a file of tasks, several at a time.

    \b
    Example:
      runner batch tasks.toml --jobs 4 --auth lease --verify "pytest -q"
    """
    from runner.api import Runner
    from runner.cli.trust import ask_for_trust
    from runner.features.batch.launch import BatchRequest, Launch
    from runner.features.batch.progress import Options

    typed = Options(flags=flags, base=base, untrusted=untrusted, jobs=jobs, ray=ray)
    chosen = BatchRequest(file, typed, trusted, resume, restart, dry_run)
    launch = Launch(Runner(), chosen, None if dry_run else ask_for_trust)
    if dry_run:
        _show_plans(launch, as_json=as_json)
        return 0
    # Ray prints its own news, such as a node's death, on stdout.
    with (
        contextlib.redirect_stdout(sys.stderr),
        launch.batch() as begun,
        cancelled_by_signals(begun.stop_signal.cancellation),
    ):
        _announce(begun)
        with _progress(begun) as on_change:
            begun.work(on_change)
    if as_json:
        _say_records(begun)
    else:
        _say_results(begun)
    path = f"./{file}" if str(file).startswith("-") else str(file)
    resume_command = ["runner", "batch", path, "--resume"]
    if trusted:
        resume_command.append("--trusted")
    _say_ending(begun, shlex.join(resume_command), err=as_json)
    return begun.exit_code


def _show_plans(launch: "Launch", *, as_json: bool) -> None:
    due = [(row.task, launch.plans[row.task.key]) for row in launch.rows if not row.done]
    if as_json:
        say_json([plan.shown() | {"task": task.entry.task, "name": task.entry.name} for task, plan in due])
        return
    say(f" {counted(len(due), 'task')} to run; nothing was created", lead="plan:")
    rows = [
        [task.title, str(plan.source.base_commit)[:10], plan.settings.model or "", "; ".join(plan.settings.verify)]
        for task, plan in due
    ]
    say_table(["TASK", "BASE", "MODEL", "CHECKS"], [[one_line(cell, 80) for cell in row] for row in rows])
    say_rows(("warnings", text) for text in dict.fromkeys(text for _, plan in due for text in plan.warnings))


def _announce(batch: "Batch") -> None:
    done = sum(row.done for row in batch.rows)
    already = f", {done} of them finished already" if done else ""
    pace = f", {batch.jobs} at a time" if batch.plans else ""
    say(f" {counted(len(batch.rows), 'task')}{already}{pace}", lead="batch:", err=True)
    if len(batch.plans) > 1 and next(iter(batch.plans.values())).takes_turns(batch.home):
        say("  with --auth copy the runs will take turns at the login; --auth lease runs them side by side", err=True)
    for warning in dict.fromkeys(text for plan in batch.plans.values() for text in plan.warnings):
        say(f"  warning: {one_line(warning, 600)}", err=True)


def _tally(batch: "Batch") -> str:
    counts = collections.Counter(row.status for row in batch.rows)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())


def _line(row: "Row") -> str:
    reason = f": {one_line(row.reason, 300)}" if row.exit_code != 0 and row.reason else ""
    return f"{row.run_id}  {row.status:<15}  {row.task.title}{reason}"


@contextlib.contextmanager
def _progress(batch: "Batch") -> Iterator[Callable[["Row"], None]]:
    """On a terminal, a table of the runs at work, below a line for each that has ended."""
    if not is_terminal(sys.stderr):
        yield lambda row: say(_line(row), err=True)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)

    def table() -> Text:
        running = [row for row in batch.rows if row.status == State.RUNNING][: max(console.height - 4, 1)]
        lines = [f"{row.run_id}  {_phase(batch.home, row):<15}  {row.task.title}" for row in running]
        stopping = "stopping, and saving the work so far: " if batch.stop_signal.cancellation.signal_number else ""
        text = Text.assemble(*(f"{line}\n" for line in lines), (stopping + _tally(batch), "bold"))
        text.no_wrap = True
        text.overflow = "ellipsis"
        return text

    def on_change(row: "Row") -> None:
        if row.status != State.RUNNING:
            with contextlib.suppress(OSError):  # the terminal has closed
                console.print(Text(_line(row), "red" if row.exit_code else "green"), soft_wrap=True)

    with redrawn(table, console):
        yield on_change


def _phase(home: Home, row: "Row") -> str:
    try:
        record = load_record(home.run(str(row.run_id)))
    except RunnerError:
        return "starting"
    return "waiting" if record.waiting_for else one_line(record.phase or "")


def _say_records(batch: "Batch") -> None:
    """One array, written a record at a time."""
    for number, row in enumerate(batch.rows):
        result = batch.result(row)
        document = {"error": result.as_json()} if isinstance(result, RunnerError) else result.model_dump(mode="json")
        text = textwrap.indent(json.dumps(document, indent=2), "  ")
        write((",\n" if number else "[\n") + text, sys.stdout)
    write("\n]\n", sys.stdout)


def _say_results(batch: "Batch") -> None:
    rows = []
    for row in batch.rows:
        result = batch.result(row)
        if isinstance(result, RunnerError):
            rows.append([row.task.title, "", row.status, "", ""])
        else:
            rows.append([row.task.title, result.id, row.status, result.proof.level, one_line(result.branch or "")])
    say_table(["TASK", "ID", "OUTCOME", "PROOF", "BRANCH"], rows)


def _say_ending(batch: "Batch", resume: str, *, err: bool) -> None:
    say(f" {_tally(batch)}", lead="batch:", colour="red" if batch.exit_code else "green", err=err)
    rows = []
    if hold := batch.stop_signal.hold:
        rows.append(("held", one_line(hold.message, 700)))
        if hold.fix:
            rows.append(("next", hold.fix))
    to_decide = [row for row in batch.rows if row.exit_code == Outcome.CREDENTIAL_LEAK.exit_code() and not row.done]
    failed = [row for row in batch.rows if row.exit_code and row.done]
    rows += [("next", f"runner show {row.run_id}") for row in (*to_decide, *failed)][:5]
    if not all(row.done for row in batch.rows):
        rows.append(("next", resume))
    say_rows(rows or [("next", "runner report ID, or runner apply ID")], err=err)
