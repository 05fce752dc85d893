"""Phase: the user's services, such as a database, for as long as one guest needs them.

Each has a sandbox of its own, so it outlasts the guest's commands, and has neither the guest's login nor its way to
the model. Its ports are offered on the loopback of each command.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from runner.config.services import Service, by_name, variables_of
from runner.pipeline.context import Context
from runner.pipeline.guests.project_programs import project_programs
from runner.pipeline.guests.sandboxes import Guest, Sandboxes
from runner.pipeline.phases.services import failure
from runner.pipeline.phases.services.files import private_mounts
from runner.pipeline.phases.services.process import ServiceProcess
from runner.process import wait_until
from runner.sandbox.protocol import Limits

_SPARE_S = 600
"""For what the runner does between a guest's commands, which none of their deadlines counts."""


@contextlib.contextmanager
def running(
    context: Context, sandboxes: Sandboxes, guest: Guest, commit: str, *, logs: str, seconds: float
) -> Iterator[Guest]:
    """The guest with its services, each started once the one before it is ready. Raises `Halt` if one never is.

    ``commit`` is the guest's. ``logs`` starts the names of their logs. ``seconds`` is the most that the block takes.
    """
    services = context.settings.services
    if not services:
        yield guest
        return
    ready_by = time.monotonic() + context.settings.setup_timeout
    lifetime = context.settings.setup_timeout + seconds + _SPARE_S
    programs = project_programs(context, guest, commit, folder_of(context))
    with contextlib.ExitStack() as stack:
        for name, service in by_name(services).items():
            process = ServiceProcess(service, programs, context.log(f"{logs}-service-{name}.log"))
            stack.enter_context(_ready(context, sandboxes, guest, process, ready_by, lifetime))
            guest = replace(guest, services=(*guest.services, process.ports))
        yield replace(guest, env=variables_of(services) | guest.env)


def hide_secrets(context: Context) -> None:
    """Apart from a word that the command spells out, such as the password `postgres`, which is all over the work."""
    for service in (service for service in context.settings.services if service.env):
        unspoken = {name: value for name, value in service.env.items() if value not in service.command}
        context.secrets.hide_variables(unspoken)
        context.secrets.save(context.paths.secrets)


def folder_of(context: Context) -> str:
    """As with set-up: services that were typed start where they were typed."""
    typed = context.plan.saved_flags
    return typed.subfolder if "services" in typed.flags else "."


@contextlib.contextmanager
def _ready(
    context: Context, sandboxes: Sandboxes, guest: Guest, process: ServiceProcess, ready_by: float, lifetime: float
) -> Iterator[None]:
    context.halt_if_cancelled()
    context.emit("command", process.service.command)
    with (
        _sandbox_for(context, sandboxes, guest, process.service) as own,
        own.network.gateway("service", own.network.policy(context.settings.allow_host)) as gateway,
        process.running(own, gateway, own.folder(folder_of(context)), lifetime),
    ):
        patience = max(min(process.service.ready_timeout, ready_by - time.monotonic()), 0)
        wait_until(lambda: process.is_ready or process.exit_code or process.has_ended or context.cancelled(), patience)
        context.halt_if_cancelled()
        if was_ready := process.is_ready and not process.exit_code:
            _warn_of_no_port(context, process)
            yield
    if not was_ready:
        raise process.error or failure.not_ready(context, guest, process, patience)
    if warning := failure.early_end(context, process):
        context.warn(warning)


@contextlib.contextmanager
def _sandbox_for(context: Context, sandboxes: Sandboxes, guest: Guest, service: Service) -> Iterator[Guest]:
    variables = variables_of(context.settings.services) | service.env | guest.env
    variables.pop(context.agent.home_variable, None)
    state = sandboxes.plan("service")
    try:
        workspace, mounts = private_mounts(context, guest, sandboxes.owned(state))
        own = sandboxes.start(
            state, workspace, mounts, env=variables, home=guest.home, environment=None, limits=_limits(context)
        )
        yield replace(own, services=guest.services)
    finally:
        with contextlib.suppress(OSError):  # teardown tries again, and reports what stays
            sandboxes.remove(state)


def _limits(context: Context) -> Limits:
    """A stranger's services share one guest's limits, so that naming more of them gains nothing."""
    limits = context.plan.limits
    parts = 1 if context.plan.trusted else len(context.settings.services)
    return replace(
        limits,
        memory=limits.memory // parts,
        processes=limits.processes // parts,
        cpus=limits.cpus and max(limits.cpus / parts, 0.01),
        disk=limits.disk and limits.disk // parts,
    )


def _warn_of_no_port(context: Context, process: ServiceProcess) -> None:
    """Only a later service with a `ready` command may be a worker. Any other is there to be reached."""
    may_be_worker = process.service.ready and process.service is not context.settings.services[0]
    if not may_be_worker and not process.ports.numbers:
        title = failure.title(context, process)
        context.warn(f"{title} is ready, but nothing can reach it: it listens on no TCP port of 127.0.0.1")
