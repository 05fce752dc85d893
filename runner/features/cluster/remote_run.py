"""One run that a worker executes. It is open on this machine meanwhile, so `ls`, `wait` and `stop` work on it."""

import json
import os
import shlex
import signal
import threading
import time
from collections.abc import Callable
from typing import Protocol

from runner.agents.protocol import Login
from runner.errors import RunnerError, describe
from runner.features.cluster.wire import HEARTBEAT_S, PACK, Ending, is_log, unframe
from runner.outcomes import Halt, Outcome
from runner.pipeline.close_run import leave_open
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.import_result import RemoteResult, import_result, send_away
from runner.pipeline.run import finish
from runner.runs.stop_signal import StopSignal
from runner.runs.supervisor import WORKER_LOST, WORKER_UNFIT
from runner.text import one_line
from runner.units import format_duration

_SILENCE_S = 45 * HEARTBEAT_S  # long enough to unpack a large repository
_STOP_WAIT_S = 120
# Importing a result checks the repository out, which a thousand endings must not do at once.
_IMPORTING = threading.Semaphore(os.cpu_count() or 1)


class Channel(Protocol):
    """A task that has been given to the cluster."""

    def receive(self) -> bytes | None:
        """The next frame, or ``None`` after a short wait. Raises `Halt` or `RunnerError` when no more will come."""

    def stop(self, node: str) -> None:
        """Have the run on that node save its work and end."""

    def withdraw(self) -> None: ...


def worker_lost(cause: str) -> Halt:
    return Halt(Outcome.RUNNER_FAILED, f"the worker was lost: {cause}", code=WORKER_LOST)


def run_on_worker(run: CurrentRun, submit: Callable[[str | None], Channel], stop_signal: StopSignal) -> None:
    """``submit`` is given the lease: the only form in which a login leaves this machine."""
    ending = None
    try:
        lease = _lease(run)
        run.context.enter("queued")
        ending = _follow(run, submit(lease.raw.decode() if lease else None), stop_signal)
    except Exception as error:
        run.fail(_as_halt(error, stop_signal))
    with _IMPORTING:
        try:
            if ending:
                _import(run, ending)
        except Exception as error:
            leave_open(run, error)
        else:
            finish(run)


def add_to_file(run: CurrentRun, name: str, data: bytes) -> None:
    if name != PACK and not is_log(name):
        raise ValueError(f"{one_line(name)} is no file of a run's evidence")
    with (run.context.paths.private / PACK if name == PACK else run.context.log(name)).open("ab") as stream:
        stream.write(data)


def _lease(run: CurrentRun) -> Login | None:
    try:
        return send_away(run)
    except Halt as halt:
        run.state.advice = halt.advice
        code = "token_too_short" if halt.outcome is Outcome.RUNNER_FAILED else halt.outcome
        raise RunnerError(code, halt.reason, "; ".join(halt.advice)) from None


def _import(run: CurrentRun, ending: Ending) -> None:
    theirs = ending.record
    commands = (*theirs.setup, *theirs.checks, *(check for attempt in theirs.attempts for check in attempt.checks))
    try:
        if (odd := next((ran.log for ran in commands if not is_log(ran.log)), None)) is not None:
            raise ValueError(f"{one_line(odd)} is no file of a run's evidence")
        import_result(run, RemoteResult(theirs, ending.head, ending.other_refs, run.context.paths.private / PACK))
    except (ValueError, RunnerError) as error:
        run.fail(_unusable(error))
    if ending.left_in:
        command = f"RUNNER_HOME={shlex.quote(one_line(ending.left_in, 400))} runner show {run.record.id}"
        run.context.warn(f"some of the work could not travel, and stays on {run.record.worker}; type there: {command}")


def _as_halt(error: Exception, stop_signal: StopSignal) -> Halt:
    if isinstance(error, Halt):
        return error
    if isinstance(error, OSError):
        error = RunnerError("system_error", describe(error))
    if isinstance(error, RunnerError):  # the next task would fare no better
        stop_signal.hold_for(error)
        return Halt(Outcome.RUNNER_FAILED, f"no worker could take it: {error}", code=WORKER_UNFIT)
    return _unusable(error)


def _unusable(error: Exception) -> Halt:
    return Halt(Outcome.RUNNER_FAILED, f"the worker's answer was not accepted: {one_line(describe(error), 600)}")


def _follow(run: CurrentRun, channel: Channel, stop_signal: StopSignal) -> Ending:
    node = None
    is_open = False
    stopped_at = None
    heard_at = time.monotonic()
    try:
        while True:
            if data := channel.receive():
                header, payload = unframe(data)
                heard_at = time.monotonic()
                match header["kind"]:
                    case "started":
                        node = str(header["node"])
                        run.record.worker = one_line(f"{header['host']} (node {node[:8]})")
                        run.context.enter("preflight")
                        run.context.checkpoint("worker.started")
                    case "phase":
                        is_open = True
                        run.context.enter(one_line(header["text"], 20))
                    case "file":
                        add_to_file(run, header["name"], payload)
                    case "refused":
                        message = f"{run.record.worker}: {one_line(header['message'], 600)}"
                        raise RunnerError(WORKER_UNFIT, message, one_line(header["fix"], 600))
                    case "ending":
                        return Ending(**json.loads(payload))
            if not is_open:
                run.context.halt_if_cancelled()
            if node is None:
                if stop_signal.hold:
                    raise Halt(
                        Outcome.CANCELLED,
                        f"withdrawn before a worker had it: {stop_signal.hold.message}",
                        signal.SIGTERM,
                    )
            elif time.monotonic() > heard_at + _SILENCE_S:
                raise worker_lost(f"it was silent for {format_duration(_SILENCE_S)}")
            elif stopped_at is None and run.context.cancelled():
                channel.stop(node)
                stopped_at = time.monotonic()
            elif stopped_at and time.monotonic() > stopped_at + _STOP_WAIT_S:
                run.context.halt_if_cancelled()
    except Exception:
        channel.withdraw()
        raise
