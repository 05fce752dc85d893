"""The process in which a run, or its recovery, outlives whoever asked for it. The supervisor starts it.

It reads its job on stdin. It answers on stdout as soon as it owns the run, and then lets go of all three streams.
For a job of several runs it divides, and each part answers with a line of its own.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from runner.errors import RunnerError
from runner.pipeline.current_run import CurrentRun
from runner.preflight.plan import Plan
from runner.process import Cancellation, cancelled_by_signals
from runner.progress import Event
from runner.runs import supervisor
from runner.runs.logout import outlive_logout
from runner.sandbox.systemd import Place
from runner.store.home import Home


class _Barrier:
    """Holds the processes that are forked after its making until each has reached it, or has died."""

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()

    def wait(self) -> None:
        os.close(self._writing)
        os.read(self._reading, 1)
        os.close(self._reading)


class _Caller:
    def __init__(self, all_open: _Barrier) -> None:
        self._all_open = all_open
        self._is_answered = False

    def on_event(self, event: Event) -> None:
        self.answer({"id": event.run_id})

    def on_open(self, run: CurrentRun) -> None:
        with contextlib.suppress(OSError):  # so that the caller finds the warnings and the queue
            run.context.publish_record()
        with contextlib.suppress(OSError):  # the caller may have died
            self.answer({"id": run.context.id})
        self._all_open.wait()

    def answer(self, answer: dict[str, object]) -> None:
        if self._is_answered:
            return
        self._is_answered = True
        try:
            os.write(1, json.dumps(answer).encode() + b"\n")
        finally:
            nothing = os.open(os.devnull, os.O_RDWR)
            for descriptor in (0, 1, 2):
                os.dup2(nothing, descriptor)


def _main() -> None:
    home = Home(Path(sys.argv[1]))
    job = json.load(sys.stdin.buffer)
    all_open = _Barrier()
    for part in job.get("together", [job]):
        if not os.fork():
            _work(home, part, _Caller(all_open))
            return
    os._exit(0)  # so that the caller has no child to reap, however long it lives


def _work(home: Home, job: dict[str, Any], caller: _Caller) -> None:
    logout_warning = outlive_logout(Place.find())
    try:
        with cancelled_by_signals(cancellation := Cancellation()):
            if "plan" in job:
                plan = Plan(**job["plan"])
                if logout_warning and job.get("detached"):
                    plan = plan.model_copy(update={"warnings": [*plan.warnings, logout_warning]})
                supervisor.execute_plan(home, plan, None, cancellation, on_open=caller.on_open)
            else:
                supervisor.recover(home.run(job["recover"]), None, caller.on_event, cancellation)
                caller.answer({"id": job["recover"]})
    except RunnerError as error:
        caller.answer({"error": RunnerError.as_json(error)})


if __name__ == "__main__":
    _main()
