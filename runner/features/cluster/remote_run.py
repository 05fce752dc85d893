"""One run that a worker carries out. It is open on this machine meanwhile, so `ls`, `wait` and `stop` work on it."""

import json
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Protocol

from runner.agents.codex.login import Login
from runner.errors import RunnerError, describe
from runner.features.batch.executors import WORKER_LOST, WORKER_UNFIT, StopSignal
from runner.features.cluster.wire import HEARTBEAT_S, Ending, unframe
from runner.outcomes import Outcome
from runner.pipeline import import_result
from runner.pipeline.context import Halt, Run
from runner.pipeline.phases import login, verdict
from runner.pipeline.run import finish
from runner.text import one_line
from runner.units import format_duration

_SILENCE_S = 45 * HEARTBEAT_S  # long enough to unpack a large repository
_STOP_WAIT_S = 120
# Taking a result in checks the repository out, which a thousand endings must not do at once.
_TAKING_IN = threading.Semaphore(os.cpu_count() or 1)


class Channel(Protocol):
    """A task that has been given to the cluster."""

    def receive(self) -> bytes | None:
        """The next frame, or ``None`` after a short wait. Raises `Halt` or `RunnerError` when no more will come."""

    def stop(self, node: str) -> None:
        """Have the run on that node save its work and end."""

    def withdraw(self) -> None: ...


def send_out(run: Run, submit: Callable[[str | None], Channel], stop_signal: StopSignal) -> None:
    """``submit`` is given the lease: the only form in which a login leaves this machine."""
    ending = None
    try:
        lease = _lease(run)
        import_result.expect(run, lease)
        run.enter("queued")
        ending = _follow(run, submit(lease.raw.decode() if lease else None), stop_signal)
    except Exception as error:
        run.ledger.cause = _as_halt(error, stop_signal).cause
    with _TAKING_IN:
        try:
            if ending:
                _take_in(run, ending)
        except Exception as error:
            verdict.leave_open(run, error)
        else:
            finish(run)


def _lease(run: Run) -> Login | None:
    try:
        return None if run.settings.auth == "none" else login.lease(run)
    except Halt as halt:
        code = "token_too_short" if halt.cause.outcome is Outcome.RUNNER_FAILED else halt.cause.outcome
        raise RunnerError(code, halt.cause.reason, "; ".join(run.ledger.advice)) from None


def _take_in(run: Run, ending: Ending) -> None:
    try:
        import_result.take_in(run, ending)
    except (ValueError, RunnerError) as error:
        run.ledger.cause = _unusable(error).cause
    else:
        import_result.save(run, ending)


def _as_halt(error: Exception, stop_signal: StopSignal) -> Halt:
    if isinstance(error, Halt):
        return error
    if isinstance(error, OSError):
        error = RunnerError("system_error", describe(error))
    if isinstance(error, RunnerError):  # the next task would fare no better
        stop_signal.hold = stop_signal.hold or error
        return Halt(Outcome.RUNNER_FAILED, f"{WORKER_UNFIT}: {error}")
    return _unusable(error)


def _unusable(error: Exception) -> Halt:
    return Halt(Outcome.RUNNER_FAILED, f"the worker's answer was not accepted: {one_line(describe(error), 600)}")


def _follow(run: Run, channel: Channel, stop_signal: StopSignal) -> Ending:
    node, is_open, stopped_at, heard_at = None, False, None, time.monotonic()
    try:
        while True:
            if data := channel.receive():
                header, payload = unframe(data)
                heard_at = time.monotonic()
                match header["kind"]:
                    case "started":
                        node = str(header["node"])
                        run.record.worker = one_line(f"{header['host']} (node {node[:8]})")
                        run.enter("preflight")
                        run.note("worker.started")
                    case "phase":
                        is_open = True
                        run.enter(one_line(header["text"], 20))
                    case "file":
                        import_result.add_to_file(run, header["name"], payload)
                    case "refused":
                        message = f"{run.record.worker}: {one_line(header['message'], 600)}"
                        raise RunnerError("worker_unfit", message, one_line(header["fix"], 600))
                    case "ending":
                        return Ending(**json.loads(payload))
            if not is_open:
                run.halt_if_cancelled()
            if node is None:
                if stop_signal.hold:
                    raise Halt(
                        Outcome.CANCELLED,
                        f"withdrawn before a worker had it: {stop_signal.hold.message}",
                        signal.SIGTERM,
                    )
            elif time.monotonic() > heard_at + _SILENCE_S:
                raise Halt(Outcome.RUNNER_FAILED, f"{WORKER_LOST}: it was silent for {format_duration(_SILENCE_S)}")
            elif stopped_at is None and run.cancelled():
                channel.stop(node)
                stopped_at = time.monotonic()
            elif stopped_at and time.monotonic() > stopped_at + _STOP_WAIT_S:
                run.halt_if_cancelled()
    except Exception:
        channel.withdraw()
        raise
