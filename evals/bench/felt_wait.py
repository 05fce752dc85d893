"""The wait before the first model request plus that after the last, on many files beside few."""

import time
from functools import partial
from pathlib import Path

from evals.bench.projects import project_of
from evals.bench.timing import MACHINE, medians_of, ratio_row
from evals.report import publish
from evals.rig import Rig, rigged
from runner.features.demo.model import Conversation, Pause, Shell, Step, hand_off

_MODEL_S = 6
_SETUP = "for d in $(seq 200); do mkdir -p build/$d; for f in $(seq 100); do echo $d $f > build/$d/$f; done; done"


def main() -> None:
    with rigged() as rig:
        stopwatch = _Stopwatch(rig)
        small = project_of(rig, 100)
        subjects = {
            "small": partial(stopwatch.felt_wait, small),
            "large": partial(stopwatch.felt_wait, project_of(rig, 20_000)),
            "stored": partial(stopwatch.felt_wait, small, "--setup", _SETUP, "--setup-input", ".gitignore"),
        }
        waits = medians_of(subjects, rounds=7)
    rows = [
        ratio_row("felt wait, 20,000 files", waits["large"], "100 files", waits["small"], 1.5),
        ratio_row("felt wait, stored environment of 20,000 files", waits["stored"], "no set-up", waits["small"], 1.5),
    ]
    publish("felt_wait", rows, machine=MACHINE, model_s=_MODEL_S)


class _Stopwatch:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._asked_at: list[float] = []
        first, last = (partial(self._note, step) for step in (Pause(_MODEL_S), hand_off("a.txt")))
        rig.model.script(first, Shell("echo two > a.txt"), last)

    def felt_wait(self, repo: Path, *flags: str) -> float:
        """Of one run, on a base that has just moved by one commit."""
        self._rig.commit({"moving.txt": f"{time.time()}\n"}, cwd=repo)
        self._asked_at.clear()
        began = time.perf_counter()
        done = self._rig.runner("start", "--worktree", "--trusted", "--verify", "true", *flags, "Edit", cwd=repo)
        ended = time.perf_counter()
        if done.code:
            raise RuntimeError(f"the run did not do what was timed: {done}")
        first, last = self._asked_at
        return (first - began) + (ended - last)

    def _note(self, step: Step, conversation: Conversation) -> Step:
        self._asked_at.append(time.perf_counter())
        return step


if __name__ == "__main__":
    main()
