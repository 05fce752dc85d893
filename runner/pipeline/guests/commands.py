"""Running the user's own commands, set-up and checks, in a guest."""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from runner.egress.gateway import Gateway
from runner.models import CommandRecord
from runner.pipeline.context import Context
from runner.pipeline.guests.missing import what_it_lacked
from runner.pipeline.guests.sandboxes import Guest
from runner.sandbox.protocol import Command
from runner.store.logs import CappedLog
from runner.text import one_line
from runner.units import format_duration

# People write these for bash, as with `source .venv/bin/activate`. Through two pipes, lines would lose their order.
_SHELL = 'exec 2>&1; command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"'


class Ran(NamedTuple):
    record: CommandRecord
    hit_limit: bool
    """Or lost a service. Either way, its result depends on more than the code."""


def run_each(
    context: Context,
    guest: Guest,
    commands: Sequence[str],
    *,
    folder: str,
    logs: str,
    timeout: float,
    gateway: Gateway | None,
    preamble: Callable[[str], str] = lambda command: "",
    first_on_path: Sequence[str] = (),
) -> Iterator[Ran]:
    """Run commands in order, under one deadline for all. ``preamble`` gives shell lines to run before each."""
    deadline = time.monotonic() + timeout
    # Inside the command's own shell, so that neither that shell nor the preamble's programs come from there.
    set_path = f"PATH={shlex.quote(':'.join(first_on_path))}:$PATH; " if first_on_path else ""
    for number, command in enumerate(commands, 1):
        context.halt_if_cancelled()
        context.emit("command", command)
        name = f"{logs}-{number}.log"
        with CappedLog(context.log(name)) as log:
            result = guest.run(
                Command(
                    ["/bin/sh", "-c", preamble(command) + _SHELL, set_path + command],
                    timeout=max(deadline - time.monotonic(), 0.001),
                    stdout=log.write,
                    stderr=log.write,
                    cwd=guest.folder(folder),
                    gateway=gateway,
                    should_stop=context.cancelled,
                )
            )
        if result.ending == "stopped":
            context.halt_if_cancelled()
        if log.cut:
            context.warn(f"{name} is truncated: it keeps the start and the end of the output")
        if result.limit_hit:
            context.warn(f"`{one_line(command, 80)}` ran into the {result.limit_hit} limit")
        record = CommandRecord(
            command=command,
            exit_code=result.exit_code,
            passed=result.exit_code == 0,
            timed_out=result.ending != "exited",
            duration_s=round(result.duration_s, 3),
            log=name,
        )
        if not record.passed and not record.timed_out:
            record.lacked = what_it_lacked(context, guest, command, name, guest.folder(folder))
        yield Ran(record, bool(result.limit_hit) or any(service.is_lost for service in guest.services))
        if result.ending != "exited":
            return


def describe_failure(record: CommandRecord, timeout: float, flag: str) -> str:
    how = (
        f"passed its deadline ({flag} {format_duration(timeout)})"
        if record.timed_out
        else f"exited with {record.exit_code}"
    )
    return f"`{one_line(record.command, 120)}` {how}" + (f": {record.lacked}" if record.lacked else "")
