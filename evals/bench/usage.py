"""The CPU time and peak memory of commands, measured in turns. Unlike wall time, they hold on a busy machine."""

import compileall
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from evals.rig import ROOT, Rig, Word

# The kernel hands a parent's peak memory on to its child's `ru_maxrss`, so the runner's own is read from /proc.
_MEASURED = """
import atexit, pathlib, re, resource, runpy, sys
def note(path):
    own = re.search(r"VmHWM:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    pathlib.Path(path).write_text(f"{own} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
atexit.register(note, sys.argv.pop(1))
runpy.run_module("runner", run_name="__main__", alter_sys=True)
"""


class Usage(NamedTuple):
    cpu_s: float
    """User and system time, with that of every process that the runner waited for."""
    own_mib: float
    """The peak of the runner's process."""
    largest_mib: float
    """That of the largest process, which can be git."""


def usage_of(rig: Rig, *arguments: Word, cwd: Path | None = None) -> Usage:
    """Of one `runner` command, whose output is thrown away. One that fails ends the benchmark."""
    peaks = rig.folder / "peaks"
    program = (sys.executable, "-P", "-c", _MEASURED, peaks)
    before = os.times()
    child = rig.spawn(*arguments, program=program, cwd=cwd or rig.repo, stdout=subprocess.DEVNULL)
    if child.wait():
        raise RuntimeError(f"runner {' '.join(map(str, arguments))} exited with {child.returncode}")
    after = os.times()
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    own_kib, others_kib = map(int, peaks.read_text().split())
    return Usage(cpu_s, own_kib / 1024, max(own_kib, others_kib) / 1024)


def median_usages(subjects: Mapping[str, Callable[[], Usage]], rounds: int) -> dict[str, Usage]:
    compileall.compile_dir(ROOT / "runner", quiet=1)  # as an installation would have
    taken: dict[str, list[Usage]] = {name: [] for name in subjects}
    for _ in range(rounds):
        for name, subject in subjects.items():
            taken[name].append(subject())
    return {name: Usage(*map(statistics.median, zip(*usages, strict=True))) for name, usages in taken.items()}
