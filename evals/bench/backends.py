"""What each back end costs to start, as a multiple of bubblewrap's in the same run."""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from evals import engines
from evals.arguments import positive
from evals.bench.timing import MACHINE
from evals.report import RESULTS, publish
from runner.egress.gateway import Gateway
from runner.egress.rules import Policy
from runner.files import private_folder
from runner.sandbox import backends
from runner.sandbox.protocol import Command, Limits, Mount, Presence, Requirements, Spec
from runner.units import GIB

_STEPS = ("preflight", "create", "command", "remove")
Timings = dict[str, list[float]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m evals.bench.backends", description=__doc__)
    parser.add_argument("--repeats", type=positive, default=9, help="Default: 9.")
    parser.add_argument("--out", type=Path, default=RESULTS, help="Where backends.json and backends.md go.")
    given = parser.parse_args()

    timings: dict[str, Timings] = defaultdict(lambda: defaultdict(list))
    with contextlib.ExitStack() as stack:
        running = {}
        missing = {}
        for name in engines.NAMES:
            try:
                engine = stack.enter_context(engines.started(name))
                running["sbx (the double)" if isinstance(engine, engines.SbxDouble) else name] = engine
            except engines.Unavailable as cause:
                missing[name] = str(cause)
        # In turns, so that a busy moment costs all of them alike. The first round only warms caches.
        for repeat in range(given.repeats + 1):
            for label, engine in running.items():
                with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, engine.env, HOME=folder):
                    _time_one_sandbox(engine, Path(folder).resolve(), timings[label] if repeat else defaultdict(list))
    starts = {
        label: statistics.median(map(sum, zip(taken["create"], taken["command"], strict=True)))
        for label, taken in timings.items()
    }
    rows = [
        {
            "back end": label,
            **{f"{step} ms": round(1000 * statistics.median(taken[step])) for step in _STEPS},
            "start ms": round(1000 * starts[label]),
            "start / bubblewrap": round(starts[label] / starts["bubblewrap"], 1),
        }
        for label, taken in timings.items()
    ]
    load, _, _ = os.getloadavg()
    machine = f"{MACHINE}, load average {load:.1f}"
    publish("backends", rows, given.out, repeats=given.repeats, machine=machine, missing=missing)


def _time_one_sandbox(engine: engines.Engine, folder: Path, taken: Timings) -> None:
    @contextlib.contextmanager
    def timed(step: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        taken[step].append(time.perf_counter() - began)

    backend = backends.load(engine.name)
    limits = Limits(memory=GIB)
    tree = private_folder(folder / "tree")
    workspace = Mount(source=tree, target=backend.workspace_path(tree), writable=True)
    spec = Spec(f"runner-bench-{os.urandom(6).hex()}", private_folder(folder / "backend"), workspace, [], limits)
    with timed("preflight"):
        requirements = Requirements(limits=limits, hidden=[], checkout=None, cache=folder / "c", image=engine.image)
        info = backends.choose(engine.name, requirements)
    with timed("create"):
        sandbox = backend.create(info, spec, lambda handle: None)
    try:
        with timed("command"), Gateway(Policy([], []), print) as gateway:
            result = sandbox.run(Command(["true"], 60, print, print, gateway=gateway))
    finally:
        with timed("remove"):
            presence = sandbox.remove()
    if result.exit_code != 0 or presence is not Presence.GONE:
        raise RuntimeError(f"{engine.name} did not do what was timed: {result}, {presence}")


if __name__ == "__main__":
    main()
