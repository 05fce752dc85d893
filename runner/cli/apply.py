"""`runner apply`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, cast

import typer

from runner.api import Runner
from runner.cli import options
from runner.cli.live import progress
from runner.cli.output import AsJson, RunId, can_ask, confirm, say, say_json, say_rows
from runner.errors import RunnerError
from runner.outcomes import Outcome
from runner.process import Cancellation, cancelled_by_signals
from runner.text import counted, one_line, some_of

if TYPE_CHECKING:
    from runner.config.keywords import Options
    from runner.models import RunRecord
    from runner.review.apply import Applied


@options.with_settings("apply")
def apply(
    run: RunId,
    squash: Annotated[bool, typer.Option("--squash", help="Make one commit, not one for each of the agent's.")] = False,
    message: Annotated[
        str | None, typer.Option("--message", "-m", metavar="TEXT", help="The commit's message. Implies --squash.")
    ] = None,
    allow_failed: Annotated[bool, typer.Option("--allow-failed", help="Take the result of a run that failed.")] = False,
    no_hooks: Annotated[bool, typer.Option("--no-hooks", help="Run none of your git hooks.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask about a tests_changed result.")] = False,
    as_json: AsJson = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check the merged tree in a sandbox first. The options below are for that.")
    ] = False,
    trusted: Annotated[bool, typer.Option("--trusted", help="Check it as trusted code, this once.")] = False,
    *,
    flags: options.Flags,
) -> int:
    """Commit a run's result on the current branch, as you. Nothing is pushed."""
    handle = Runner().handle(run)
    announce_proof(handle.record, may_ask=not yes)
    # Plain lines, since a moving one would draw over a prompt for the signing key's passphrase.
    with progress(plain=True) as listener, cancelled_by_signals(cancellation := Cancellation()):
        applied = handle.apply(
            squash=squash,
            message=message,
            verify=verify,
            allow_failed=allow_failed,
            hooks=not no_hooks,
            trusted=trusted,
            settings=cast("Options", flags),
            interactive=can_ask(),
            on_event=listener,
            on_output=lambda line: say(f"  {line}", err=True),
            cancellation=cancellation,
        )
    if as_json:
        say_json(asdict(applied))
    else:
        _show(applied)
    return 0


def announce_proof(record: "RunRecord", *, may_ask: bool) -> None:
    proof = record.proof
    if record.kind != "task":
        return
    is_doubtful = proof.level == "tests_changed"
    is_verified = record.outcome is Outcome.VERIFIED
    words = [proof.reason, None if is_verified else f"the run is {record.outcome or record.state}"]
    colour = "green" if is_verified and proof.level in ("proven", "no_regression") else "yellow"
    lead = "no proof:" if proof.level == "none" else f"{proof.level}:"
    say(f" {one_line('; '.join(filter(None, words)), 700)}", lead=lead, colour=colour, err=True)
    should_ask = is_doubtful and may_ask and can_ask() and not proof.test_changes_allowed
    if should_ask and not confirm("Apply it all the same?"):
        raise RunnerError("declined", "nothing was applied", f"runner report {record.id}")


def _show(applied: "Applied") -> None:
    if not applied.commits:
        say(f" {applied.branch} has all the changes of run {applied.id}", lead="already applied:", colour="green")
        return
    say(f" {counted(len(applied.commits), 'commit')} on {applied.branch}", lead="applied:", colour="green")
    say_rows([("run", applied.id), ("changed", some_of(applied.changed_files))])
    if applied.check_run:
        say_rows([("checks", f"passed on the merged tree, in run {applied.check_run}")])
    say_rows(("warnings", warning) for warning in applied.warnings)
    say_rows([("undo", f"git reset --keep {applied.previous_commit[:12]}"), ("next", f"runner clean {applied.id}")])
