"""`runner shell`."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from runner.api import Runner
from runner.cli import options
from runner.cli.help import words_after_dashes
from runner.cli.live import progress
from runner.cli.output import complete_run_id, is_terminal, say, say_rows
from runner.cli.shell_streams import Streams
from runner.config.help_groups import HelpGroup
from runner.errors import UsageError
from runner.features.shell import request
from runner.features.shell.publish import LOOPBACK, Published, publishing, refuse_taken
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.pipeline.phases.shell import Session
from runner.pipeline.run import execute
from runner.preflight.plan import Plan
from runner.process import Cancellation, cancelled_by_signals
from runner.progress import Event, Listener
from runner.runs.supervisor import open_run
from runner.sandbox.protocol import Command
from runner.store.failure_lines import failure_lines_in
from runner.text import one_line

_MOST_LINES = 10
_Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ID] [-- CMD]",
        help="A run whose result to open. Default: HEAD. After --, a command to run instead of a shell.",
        show_default=False,
        autocompletion=complete_run_id,
    ),
]
_Publish = Annotated[
    list[str] | None,
    options.option(metavar="[HOST_PORT:]PORT", help=f"Offer a port of the sandbox on {LOOPBACK}. Repeatable."),
]
_NoSetup = Annotated[bool, options.option("--no-setup", help="Leave set-up to be tried by hand, with its hosts.")]
_NoServices = Annotated[bool, options.option("--no-services", help="Start no service.")]
_Timeout = Annotated[
    str, options.option(metavar="TIME", help="How long it may stay open. Default: 12h.", group=HelpGroup.LIMITS)
]


@options.with_settings("shell")
def shell(
    context: typer.Context,
    words: _Words = None,
    publish: _Publish = None,
    no_setup: _NoSetup = False,
    no_services: _NoServices = False,
    base: options.Base = None,
    include_dirty: options.IncludeDirty = False,
    trusted: options.Trusted = False,
    untrusted: options.Untrusted = False,
    timeout: _Timeout = "12h",
    *,
    flags: options.Flags,
) -> int:
    """Open a shell, or run one command, in a throw-away sandbox with the environment and the services, and no login.

    \b
    Examples:
      runner shell last
      runner shell --no-setup
      runner shell last --publish 3000 -- npm start
    """
    run_id, argv = _split(words or [], words_after_dashes(context))
    wanted = [Published.parse(text) for text in publish or []]
    if not (seconds := options.seconds("--timeout", timeout)):
        raise UsageError("bad_option", "--timeout: it leaves the shell no time", "write it like 30m")
    runner = Runner()
    if run_id is None:
        choice = {"include_dirty": include_dirty, "trusted": trusted, "untrusted": untrusted}
        plan = runner.plan(request.on_checkout(runner.repo, flags, base=base, **choice))
    elif base is not None or include_dirty or untrusted:
        message = "--base, --include-dirty and --untrusted do not apply to a run, which has its own code and trust"
        raise UsageError("bad_option", message, "leave out the option, or the ID")
    else:
        record = runner.handle(run_id).record
        plan = runner.plan(request.on_run(runner.home, runner.repo, record, flags, trusted=trusted))
    refuse_taken(wanted, plan.settings.setup_allow_host if no_setup else plan.settings.allow_host)

    with contextlib.closing(_Console(plan, shows_setup=no_setup)) as console:
        session = Session(argv, console.attach, seconds, runs_setup=not no_setup, runs_services=not no_services)
        with (
            publishing(wanted, session.inbound) as console.published,
            cancelled_by_signals(cancellation := Cancellation()),
            open_run(runner.home, plan, console.hear, cancellation) as run,
        ):
            record = execute(run, session)
    if record.outcome is Outcome.UNVERIFIED and record.state is State.FINISHED:
        return 128 + signal.SIGPIPE if session.exit_code is None else session.exit_code
    _explain(record)
    return record.exit_code or 1


def _split(words: list[str], after_dashes: int) -> tuple[str | None, list[str]]:
    before = words[: len(words) - after_dashes]
    if len(before) > 1:
        raise UsageError("usage", f"{before[1]!r} is a word too many", "put a command after --: runner shell -- ls -l")
    return next(iter(before), None), words[len(before) :]


class _Console:
    """The runner's own words. They are on stderr, and wait while the guest has the streams."""

    def __init__(self, plan: Plan, *, shows_setup: bool) -> None:
        self.published: list[Published] = []
        self._setup = plan.settings.setup if shows_setup else []
        self._streams = Streams()
        self._waiting: list[str] | None = None
        self._spinner = contextlib.ExitStack()
        self._show: Listener | None = self._spinner.enter_context(progress()) if is_terminal(sys.stderr) else None

    def hear(self, event: Event) -> None:
        if self._show:
            self._show(event)
        elif event.kind == "warning" and self._waiting is not None:
            self._waiting.append(event.text)
        elif event.kind == "warning":
            _warn(event.text)

    @contextlib.contextmanager
    def attach(self, command: Command) -> Iterator[Command]:
        self._show = None
        self._spinner.close()
        for host_port, guest_port in self.published:
            say(f" {LOOPBACK}:{host_port} leads to the sandbox's port {guest_port}", lead="published:", err=True)
        if self._streams.is_terminal:
            say_rows((("set-up", one_line(setup, 400)) for setup in self._setup), err=True)
        self._waiting = []
        with self._streams.attach(command) as attached:
            yield attached

    def close(self) -> None:
        self._spinner.close()
        if self._waiting is not None:
            self._streams.drop_unread_keys()
        for warning in self._waiting or []:
            _warn(warning)


def _warn(text: str) -> None:
    say(f"warning: {one_line(text, 700)}", err=True)


def _explain(record: RunRecord) -> None:
    say(f" {one_line(str(record.reason), 700)}", lead=f"{record.outcome}:", colour="red", err=True)
    steps = record.next
    if failed := next((ran for ran in record.setup if not ran.passed), None):
        lines = failure_lines_in(Path(record.run_dir, failed.log), _MOST_LINES)
        say_rows((("output", one_line(line, 160)) for line in lines), err=True)
        steps = list(dict.fromkeys([*steps, f"runner shell {record.id} --no-setup"]))
    if record.outcome not in (Outcome.CANCELLED, Outcome.TIMED_OUT) or record.state is not State.FINISHED:
        say_rows((("next", step) for step in steps), err=True)
