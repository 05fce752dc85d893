"""`runner diagnose` and `runner recover`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from runner.cli.live import progress
from runner.cli.output import AsJson, print_error, run_argument, say, say_json, say_rows
from runner.cli.runs import belongs_here
from runner.cli.summary import report
from runner.errors import RunnerError, UsageError
from runner.outcomes import Outcome, State
from runner.process import Cancellation, cancelled_by_signals
from runner.review.apply.recovery import Interrupted, interrupted_applies, recover_apply
from runner.runs import diagnose as diagnosis
from runner.runs import recover as recovery
from runner.snippets import log as snippets
from runner.store.home import Home, RunPaths
from runner.store.records import Document, read_record
from runner.text import one_line

OptionalId = Annotated[str | None, run_argument("A run. Default: those that are not closed.")]
_PRESERVED_EXIT = Outcome.AUTH_CHANGED.exit_code()


def diagnose(run: OptionalId = None, as_json: AsJson = False) -> None:
    """Say what a run owns and what to type next. It changes nothing."""
    home = Home.current()
    found = [diagnosis.diagnose(paths) for paths in ([home.find(run)] if run else map(home.run, home.open_run_ids()))]
    applies = _interrupted_applies(home, run)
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
    abandon: Annotated[bool, typer.Option("--abandon", help="Give up on a leaked or ambiguous run.")] = False,
    as_json: AsJson = False,
) -> int:
    """Finish an interrupted run: save its work, judge it, tear it down."""
    if run and everywhere:
        raise UsageError("bad_option", "an ID and --all exclude each other", "give one of them")
    if (redact or abandon) and (not run or redact == abandon):
        raise UsageError("bad_option", "--redact and --abandon each decide one run", "give an ID and one of them")
    home, records = Home.current(), []
    if run and run.startswith(snippets.ID_PREFIX):
        return _recover_snippet(home, run, redact=redact, abandon=abandon, as_json=as_json)
    left = [] if run else snippets.unclosed(home)
    failed = False in list(map(_close, left))
    applies = _interrupted_applies(home, run)
    for interrupted in applies:
        if run or everywhere or interrupted.is_here:
            failed |= not _settle_apply(home, interrupted)
        else:
            say(f"{interrupted}: runner recover --all", err=True)
    way_out: recovery.WayOut | None = "redact" if redact else "abandon" if abandon else None
    cancellation = Cancellation()
    with cancelled_by_signals(cancellation):
        for paths in [home.find(run)] if run else _open_runs(home, everywhere):
            if cancellation.signal_number:
                break
            try:
                with progress() as listener:
                    record = recovery.recover(paths, way_out, listener, cancellation)
            except RunnerError as error:
                if run:
                    raise
                if error.code == "run_is_live":
                    say(f"{error.message}, and was left alone", err=True)
                else:
                    print_error(error, as_json=False)
                    failed = True
                continue
            if record is None:
                say(f"run {paths.id} had not begun, and its folder was removed", err=True)
            else:
                records.append(record.model_dump(mode="json"))
    if records or as_json or not (left or applies):
        _report_all(records, one=bool(run), as_json=as_json)
    states = {record["state"] for record in records}
    return _PRESERVED_EXIT if State.PRESERVED in states else int(failed or State.INTERRUPTED in states)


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


def _close(entry: snippets.Entry) -> bool:
    """A snippet belongs to no repository and holds no work, so it is closed from anywhere."""
    try:
        snippets.recover(entry)
    except RunnerError as error:
        if error.code == "run_is_live":
            return True  # it was only just starting
        print_error(error, as_json=False)
        return False
    say(f"snippet {entry.id} was interrupted, and all that it owned is removed", err=True)
    return True


def _interrupted_applies(home: Home, run: str | None) -> list[Interrupted]:
    return [one for one in interrupted_applies(home) if not run or one.run_id == home.find(run).id]


def _settle_apply(home: Home, interrupted: Interrupted) -> bool:
    try:
        say(recover_apply(home, interrupted), err=True)
    except RunnerError as error:
        print_error(error, as_json=False)
        return False
    return True


def _open_runs(home: Home, everywhere: bool) -> Iterator[RunPaths]:
    is_here = None if everywhere else belongs_here()
    for paths in map(home.run, home.open_run_ids()):
        try:
            elsewhere = is_here and not is_here(read_record(paths))
        except RunnerError:
            elsewhere = False
        if elsewhere:
            say(f"run {paths.id} belongs elsewhere: runner recover --all", err=True)
        else:
            yield paths


def _report_all(records: list[Document], *, one: bool, as_json: bool) -> None:
    if as_json:
        say_json(next(iter(records), None) if one else records)
        return
    for record in records:
        report(record, as_json=False)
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
    yield "work", "NOT SAVED to a branch yet" if found.work_unsaved else "nothing unsaved"
    yield from (("next", command) for command in found.next)
