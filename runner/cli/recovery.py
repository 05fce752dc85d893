"""`runner diagnose` and `runner recover`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from runner.api import Runner
from runner.api.recovery import Recovery, applies_to_recover
from runner.cli.here import run_named, runner_here
from runner.cli.live import progress
from runner.cli.output import AsJson, print_error, run_argument, say, say_json, say_rows
from runner.cli.summary import show_result
from runner.errors import RunnerError, UsageError
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.process import Cancellation, cancelled_by_signals
from runner.runs import diagnose as diagnosis
from runner.snippets import log as snippets
from runner.store.home import Home
from runner.text import one_line

OptionalId = Annotated[str | None, run_argument("A run. Default: those that are not closed.")]
_PRESERVED_EXIT = Outcome.AUTH_CHANGED.exit_code()


def diagnose(run: OptionalId = None, as_json: AsJson = False) -> None:
    """Say what a run owns and what to type next. It changes nothing."""
    runner = runner_here()
    home = runner.home
    found = [diagnosis.diagnose(paths) for paths in ([run_named(run)] if run else map(home.run, home.open_run_ids()))]
    applies = applies_to_recover(runner, run or None)
    if as_json:
        documents = [one.model_dump(mode="json") for one in found]
        say_json(documents[0] if run else documents)
    elif not found and not applies and not snippets.unclosed(home):
        say("Every run is closed, so there is nothing to recover.")
    for one in () if as_json else found:
        say(f" {one.state}" + (f", {one.outcome or one.phase}" if one.outcome or one.phase else ""), lead=f"{one.id}:")
        say_rows(_diagnosis_rows(one))
    for entry in () if run else snippets.unclosed(home):
        say(f"snippet {entry.id} is not closed: runner recover {entry.id}", err=as_json)
    for interrupted in applies:
        say(f"{interrupted}: runner recover {interrupted.run_id}", err=as_json)


def recover(
    run: OptionalId = None,
    everywhere: Annotated[bool, typer.Option("--all", help="Recover the runs of every repository.")] = False,
    redact: Annotated[bool, typer.Option("--redact", help="Save leaked work with the login taken out.")] = False,
    abandon: Annotated[bool, typer.Option("--abandon", help="Close a run that cannot be finished.")] = False,
    as_json: AsJson = False,
) -> int:
    """Finish an interrupted run: save its work, judge it, tear it down."""
    runner = runner_here() if run or everywhere else Runner()
    recovery = Recovery(runner, run or None, everywhere=everywhere, redact=redact, abandon=abandon)
    if run and run.startswith(snippets.ID_PREFIX):
        return _recover_snippet(runner.home, run, redact=redact, abandon=abandon, as_json=as_json)
    others = list(map(_announce, recovery.snippets_and_applies()))
    with cancelled_by_signals(cancellation := Cancellation()):
        results = list(map(_announce, recovery.runs(cancellation, progress)))
    records = [result for result in results if isinstance(result, RunRecord)]
    if records or as_json or not others:
        _report_all(records, one=bool(run), as_json=as_json)
    states = {record.state for record in records}
    if State.PRESERVED in states:
        return _PRESERVED_EXIT
    has_failed = any(isinstance(result, RunnerError) for result in (*others, *results))
    return 1 if has_failed or State.INTERRUPTED in states else 0


def _announce(result: RunRecord | str | RunnerError) -> RunRecord | str | RunnerError:
    if isinstance(result, RunnerError):
        print_error(result, as_json=False)
    elif isinstance(result, str):
        say(result, err=True)
    return result


def _recover_snippet(home: Home, name: str, *, redact: bool, abandon: bool, as_json: bool) -> int:
    if redact:
        raise UsageError("bad_option", "a snippet holds no login to redact", "leave out --redact")
    entry = snippets.find(home, name)
    record = snippets.recover(entry, abandon=abandon)
    if as_json:
        say_json(record)
    else:
        say(f"snippet {entry.id} is closed" + (", and its sandbox may still exist" if abandon else ""))
    return 0


def _report_all(records: list[RunRecord], *, one: bool, as_json: bool) -> None:
    if as_json:
        documents = [record.model_dump(mode="json") for record in records]
        say_json(next(reversed(documents), None) if one else documents)
        return
    for record in records:
        show_result(record, as_json=False)
    if not records:
        say("Nothing to recover.")


def _diagnosis_rows(found: diagnosis.Diagnosis) -> Iterator[tuple[str, str]]:
    if found.reason:
        yield "reason", one_line(found.reason, 700)
    if found.owner_pid:
        yield "runner", f"alive, pid {found.owner_pid}"
    yield from (("owns", f"{owned.status:<8} {owned.kind.replace('_', ' ')} {owned.name}") for owned in found.owns)
    yield from (("lock", holder) for holder in found.lock_holders or ["not held"])
    yield "login", "CHANGED in the guest, and not reconciled" if found.login_changed else "nothing to reconcile"
    if found.work_unsaved:
        yield "work", "NOT SAVED to a branch yet"
    elif any(owned.kind == "kept_files" and owned.status == "present" for owned in found.owns):
        yield "work", "the kept files are on no branch"
    else:
        yield "work", "nothing unsaved"
    yield from (("next", command) for command in found.next)
