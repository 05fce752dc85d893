"""The process in which a run, or its recovery, outlives whoever asked for it. It is a fork of `warm_parent`.

It reads its job on stdin. It answers on stdout as soon as it owns the run, and then lets go of all three streams.
For a job of several runs it divides, and each part answers with a line of its own.
"""

import contextlib
import gc
import json
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from runner.agents import registry
from runner.config.settings import Settings
from runner.errors import RunnerError
from runner.models import Model
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.run import IMPORTED_LATE
from runner.preflight.plan import Plan
from runner.process import Cancellation, cancelled_by_signals
from runner.progress import Event
from runner.runs import supervisor, warm_parent
from runner.runs.logout import outlive_logout
from runner.sandbox import backends
from runner.sandbox.systemd import Place
from runner.store.home import Home

_ALSO_LATE = ("ctypes", "encodings.idna", "filelock", "git", "psutil", "urllib.request")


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
            warm_parent.let_go_of_streams()


def _main() -> None:
    warm_up()
    warm_parent.fork_for_each_job()
    job = json.load(sys.stdin.buffer)
    home = Home(Path(job["home"]))
    all_open = _Barrier()
    for part in job.get("together", [job]):
        if not os.fork():
            _work(home, part, _Caller(all_open))
            return
    os._exit(0)


def warm_up() -> None:
    """What every run would otherwise do for itself."""
    for name in (*IMPORTED_LATE, *_ALSO_LATE):
        with contextlib.suppress(ImportError):  # as GitPython's is where git is gone, which the run then reports
            import_module(name)
    registry.load()
    backends.load(backends.PREFERRED)
    Settings.model_rebuild()
    for model in _descendants_of(Model):
        model.model_rebuild()
    gc.freeze()  # so that no collection reads, and thereby copies, the pages that all runs share


def _descendants_of(model: type[Model]) -> Iterator[type[Model]]:
    for child in model.__subclasses__():
        yield child
        yield from _descendants_of(child)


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
