"""Phase: the user's own shell or command, in a throw-away sandbox with no login."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.project_programs import project_programs
from runner.pipeline.guests.sandboxes import Guest, Sandboxes
from runner.pipeline.phases import probe, sandbox, services, setup
from runner.pipeline.phases.workspace import Checkout
from runner.sandbox.inbound import Inbound
from runner.sandbox.protocol import Command, Result
from runner.units import format_duration
from runner.workspace.setup_cache.environments import Environment

_USUAL_SHELL = ("/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")
# Through a shell, so that a program which is missing gets the usual words and the usual code.
_AS_GIVEN = ("/bin/sh", "-c", 'exec "$@"', "runner shell")

Attach = Callable[[Command], contextlib.AbstractContextManager[Command]]
"""Joins a command to the user's streams or terminal, until the block ends."""


@dataclass
class Session:
    """What only the process at the user's terminal has. Recovery needs none of it."""

    argv: Sequence[str]
    """Empty for a shell."""
    attach: Attach
    seconds: float
    runs_setup: bool = True
    runs_services: bool = True
    inbound: Inbound = field(default_factory=Inbound)
    exit_code: int | None = None
    """The command's, once it has exited."""


def work(
    context: Context,
    sandboxes: Sandboxes,
    checkout: Checkout,
    environment: Environment | None,
    session: Session,
    on_command: setup.OnCommand,
) -> Halt:
    """How it ended. Raises `Halt` where it could not start."""
    context.enter("sandbox")
    guest = sandbox.start_on_commit(context, sandboxes, checkout, checkout.start, "shell", environment)
    if session.runs_setup and setup.is_needed(context, guest):
        context.enter("setup")
        guest = setup.run_on_commit(context, sandboxes, guest, checkout, checkout.start, on_command)
    probe.prove_boundary(context, guest)
    with contextlib.ExitStack() as stack:
        if session.runs_services and context.settings.services:
            context.enter("services")
            running = services.running(context, sandboxes, guest, checkout.start, logs="shell", seconds=session.seconds)
            with _tolerating_failure(context) if not session.runs_setup else contextlib.nullcontext():
                guest = stack.enter_context(running)
        result = _run(context, guest, checkout.start, session)
    if result.limit_hit:
        context.warn(f"the shell ran into the {result.limit_hit} limit")
    if result.ending == "exited":
        session.exit_code = result.exit_code
        return Halt(Outcome.UNVERIFIED, f"the shell exited with {result.exit_code}, and nothing of it was kept")
    if result.ending == "stopped":
        return context.cancellation_cause() or Halt(Outcome.UNVERIFIED, "the shell's output was no longer read")
    return Halt(Outcome.TIMED_OUT, f"the shell was still open after {format_duration(session.seconds)} (--timeout)")


@contextlib.contextmanager
def _tolerating_failure(context: Context) -> Iterator[None]:
    try:
        yield
    except Halt as halt:
        if halt.outcome is not Outcome.SETUP_FAILED:
            raise
        context.warn(f"no service is running, perhaps for want of the set-up: {halt.reason}")


def _run(context: Context, guest: Guest, commit: str, session: Session) -> Result:
    context.halt_if_cancelled()
    context.enter("shell")
    settings = context.settings
    # A set-up that is tried by hand meets what the real one does.
    phase, hosts = ("shell", settings.allow_host) if session.runs_setup else ("setup", settings.setup_allow_host)
    policy = guest.network.policy(hosts)
    guest.network.record.allowed = [str(rule) for rule in policy.allow]
    folder = context.plan.source.subfolder
    programs = project_programs(context, guest, commit, folder)
    command = Command(
        [*_AS_GIVEN, *session.argv] if session.argv else _USUAL_SHELL,
        timeout=session.seconds,
        stdout=lambda chunk: None,
        stderr=lambda chunk: None,
        cwd=guest.folder(folder),
        env=programs.env,
        first_on_path=programs.path,
        inbound=session.inbound,
        should_stop=context.cancelled,
    )
    with guest.network.gateway(phase, policy) as gateway, session.attach(replace(command, gateway=gateway)) as attached:
        return guest.run(attached)
