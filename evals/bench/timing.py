"""Timing several things in turns, so that a busy moment costs all of them alike."""

import compileall
import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial

from evals.rig import ROOT, Done

MACHINE = f"{platform.machine()}, {os.cpu_count()} CPUs"


def medians(subjects: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Seconds. A command that fails ends the benchmark."""
    return medians_of({name: partial(seconds_for, name, subject) for name, subject in subjects.items()}, rounds)


def medians_of(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """One more round comes first, and only warms caches."""
    compileall.compile_dir(ROOT / "runner", quiet=1)  # as an installation would have
    taken: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(rounds + 1):
        for name, measure in measures.items():
            taken[name].append(measure())
    return {name: statistics.median(figures[1:]) for name, figures in taken.items()}


def seconds_for(name: str, subject: Callable[[], object]) -> float:
    began = time.perf_counter()
    done = subject()
    seconds = time.perf_counter() - began
    if isinstance(done, Done) and done.code:
        raise RuntimeError(f"{name} did not do what was timed: {done}")
    return seconds


def ratio_row(figure: str, seconds: float, beside: str, theirs: float, target: float | None) -> dict[str, object]:
    row: dict[str, object] = {
        "figure": figure,
        "s": round(seconds, 3),
        "beside": beside,
        "their s": round(theirs, 3),
        "ratio": round(seconds / theirs, 2),
    }
    if target is None:
        return row | {"target": "", "met": ""}
    return row | {"target": f"at most {target}", "met": "yes" if seconds / theirs <= target else "NO"}
