"""Runs a minute and memory in a large batch beside a small one, and what one run costs.

The costs are CPU time, memory and disk, which other load on the machine hardly changes.
"""

import argparse
import compileall
import contextlib
import ctypes
import json
import os
import resource
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from evals.arguments import positive
from evals.bench.timing import MACHINE
from evals.cluster import three_nodes
from evals.report import publish
from evals.rig import ROOT, Rig, rigged
from runner.features.demo.model import Conversation, Pause, Shell, Step, hand_off
from runner.files import size_on_disk
from runner.process import wait_until
from runner.store.home import Home
from runner.units import KIB, MIB

_PR_SET_CHILD_SUBREAPER = 36
_FILES = {f"src/file_{number}.py": f"VALUE = {number}\n" for number in range(99)} | {"a.txt": "one\n"}
_SCRIPT = (Shell("echo two > a.txt"), hand_off("a.txt"))
_OPTIONS = ("--trusted", "--auth", "lease", "--verify", "grep -q two a.txt", "--json")
_HELD_RUNS = 4
_SAMPLE_S = 15

Row = dict[str, object]


@dataclass(frozen=True)
class Measured:
    tasks: int
    seconds: float
    own_cpu_s: float
    own_peak_bytes: int
    """Both of the batch's process. The CPU time includes the children that it waited for."""
    disk_bytes: int

    @property
    def per_minute(self) -> float:
        return self.tasks * 60 / self.seconds


@contextlib.contextmanager
def project(rig: Rig | None = None) -> Iterator[Rig]:
    with contextlib.nullcontext(rig) if rig else rigged() as made:
        made.commit(_FILES)
        made.model.script(*_SCRIPT)
        yield made


def measure(rig: Rig, tasks: int, *options: str) -> Measured:
    file = _file_of(rig, tasks, str(tasks))
    output = rig.folder / "records.json"
    disk_before = _disk(rig)
    began = time.monotonic()
    peak = 0
    with output.open("w") as stream:
        child = rig.spawn("batch", file, *_OPTIONS, *options, stdout=stream)
        while True:
            has_ended, status, usage = os.wait4(child.pid, os.WNOHANG)
            if has_ended:
                break
            peak = max(peak, _peak_memory(child.pid))
            time.sleep(0.05)
    seconds = time.monotonic() - began
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode or [record["outcome"] for record in json.loads(output.read_bytes())] != ["verified"] * tasks:
        raise SystemExit(f"the batch exited with {child.returncode}: {output.read_text()[:2000]}")
    return Measured(tasks, seconds, usage.ru_utime + usage.ru_stime, peak, _disk(rig) - disk_before)


def _file_of(rig: Rig, tasks: int, name: str) -> Path:
    file = rig.folder / f"{name}.jsonl"
    file.write_text("".join(json.dumps({"task": f"Task {number}"}) + "\n" for number in range(tasks)))
    return file


def _disk(rig: Rig) -> int:
    return size_on_disk(rig.state) + size_on_disk(rig.repo / ".git")


def _peak_memory(pid: int) -> int:
    """Not `ru_maxrss`, which starts at the size of the parent, and takes in the children's."""
    with open(f"/proc/{pid}/status") as status:
        return next((int(line.split()[1]) * KIB for line in status if line.startswith("VmHWM:")), 0)


def _children_cpu() -> float:
    """Of all that have ended. A batch's runs are detached from it, and so come to this process to be reaped."""
    for child in psutil.Process().children():
        os.waitpid(child.pid, 0)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def local_batch(tasks: int, jobs: int) -> tuple[Measured, float]:
    with project() as rig:
        before = _children_cpu()
        return measure(rig, tasks, "--jobs", str(jobs)), _children_cpu() - before


def memory_of_a_run() -> float:
    """The private memory of a run's processes, with Codex waiting for its model."""
    sizes: list[int] = []
    everyone = threading.Barrier(_HELD_RUNS, lambda: sizes.append(_private_memory_of_runs()))

    edit, finish = _SCRIPT

    def hold(conversation: Conversation) -> Step:
        everyone.wait(170)
        return finish

    with project() as rig:
        rig.model.script(edit, hold)
        measure(rig, _HELD_RUNS, "--jobs", str(_HELD_RUNS))
    _children_cpu()
    [size] = sizes
    return size / _HELD_RUNS


def _private_memory_of_runs() -> int:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += 0 if "batch" in process.cmdline() else process.memory_full_info().uss
    return total


def local_rows(small: int, large: int, jobs: int) -> list[Row]:
    # A small batch on each side of the large one, so that a drift in the machine's load cancels out.
    (before, _), (big, cpu_s), (after, _) = (local_batch(tasks, jobs) for tasks in (small, large, small))
    rate = statistics.harmonic_mean([before.per_minute, after.per_minute])
    peak = statistics.mean([before.own_peak_bytes, after.own_peak_bytes])
    return [
        _row(f"runs a minute, batch of {small}", rate),
        _row(f"runs a minute, batch of {large}", big.per_minute, big.per_minute / rate),
        _row(f"peak MiB of the batch's process, batch of {small}", peak / MIB),
        _row(f"peak MiB of the batch's process, batch of {large}", big.own_peak_bytes / MIB, big.own_peak_bytes / peak),
        _row("CPU seconds a run", cpu_s / large),
        _row("MiB of memory a run, while it waits for the model", memory_of_a_run() / MIB),
        _row("KiB of disk a run, until `clean`", big.disk_bytes / large / KIB),
    ]


def ray_rows(small: int, large: int, at_once: int) -> list[Row]:
    """What the user's machine pays for runs on workers."""
    with three_nodes() as cluster, project(cluster.rig) as rig:
        few, many = (measure(rig, size, "--ray", cluster.address) for size in (small, large))
        peak, busy = _with_runs_open(rig, at_once, cluster.address)
    return [
        _row("CPU seconds to send a run and take it in", (many.own_cpu_s - few.own_cpu_s) / (large - small)),
        _row("KiB of disk a run, until `clean`", many.disk_bytes / large / KIB),
        _row("peak MiB with 2 runs open", many.own_peak_bytes / MIB),
        _row(f"peak MiB with {at_once} runs open", peak / MIB),
        _row(f"CPUs kept busy by {at_once} open runs", busy),
    ]


def _with_runs_open(rig: Rig, count: int, address: str) -> tuple[int, float]:
    """Two of them wait for the model, and the rest in Ray's queue."""
    rig.model.script(Pause(3600))
    child = rig.spawn("batch", _file_of(rig, count, "open"), *_OPTIONS, "--ray", address, "--jobs", str(count))
    home = Home(rig.state)
    process = psutil.Process(child.pid)
    if not wait_until(lambda: len(home.open_run_ids()) == count or child.poll() is not None, 900) or child.poll():
        raise SystemExit(f"only {len(home.open_run_ids())} of {count} runs opened")
    time.sleep(_SAMPLE_S)
    busy = process.cpu_percent(_SAMPLE_S) / 100
    peak = _peak_memory(child.pid)
    child.terminate()
    if {record["outcome"] for record in json.loads(child.communicate(timeout=900)[0])} != {"cancelled"}:
        raise SystemExit("not every open run was cancelled")
    return peak, busy


def _row(figure: str, value: float, ratio: float | None = None) -> Row:
    return {"figure": figure, "value": round(value, 2), "ratio": "" if ratio is None else round(ratio, 2)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=positive, default=20)
    parser.add_argument("--large", type=positive, default=200)
    parser.add_argument("--jobs", type=positive, default=os.cpu_count() or 1)
    parser.add_argument("--ray", action="store_true", help="measure on a three-node cluster instead; it needs root")
    parser.add_argument("--at-once", type=positive, default=1000, help="with --ray, how many runs to hold open")
    options = parser.parse_args()
    if options.large <= options.small:
        parser.error("--large must be more than --small")
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        parser.error("this benchmark needs Linux")
    compileall.compile_dir(ROOT / "runner", quiet=1)  # as an installation would have
    if options.ray:
        publish("batch-ray", ray_rows(options.small, options.large, options.at_once), machine=MACHINE, **vars(options))
    else:
        publish("batch", local_rows(options.small, options.large, options.jobs), machine=MACHINE, **vars(options))
    return 0


if __name__ == "__main__":
    sys.exit(main())
