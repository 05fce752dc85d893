"""The runner's own peak memory while a guest prints 1 GB, beside a run that prints nothing."""

import contextlib
import re
import time
from pathlib import Path

from evals.bench.timing import MACHINE
from evals.report import publish
from evals.rig import ROOT, Rig, Word, rigged
from runner.features.demo.model import Shell, hand_off
from runner.units import MIB

_BYTES = 10**9
_MOST_MIB = 100


def peak_mib(rig: Rig, *arguments: Word) -> float:
    """The kernel's high-water mark for the runner's process alone, last read just before it exits."""
    child = rig.spawn("start", "--trusted", *arguments)
    peak = 0
    while child.poll() is None:
        with contextlib.suppress(OSError):
            if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
                peak = int(found[1]) * 1024
        time.sleep(0.005)
    if child.returncode:
        raise RuntimeError(f"the run failed: {child.communicate()[0]}")
    return peak / MIB


def main() -> None:
    mock = ("--codex", ROOT / "fixtures/mock_codex/codex", "--env", f"MOCK_BYTES={_BYTES}")
    with rigged() as rig:
        rig.model.script(Shell("echo two > a.txt"), hand_off("a.txt"))
        peaks = {
            "nothing": peak_mib(rig, "--verify", "true", "Edit"),
            "a check, in lines": peak_mib(rig, "--verify", f"yes | head -c {_BYTES}", "Edit"),
            "set-up, in one line": peak_mib(rig, "--setup", f"head -c {_BYTES} /dev/zero", "Edit"),
            "a mock Codex, as events and errors": peak_mib(rig, *mock, "floods"),
        }
    rows = [
        {
            "1 GB from": name,
            "peak MiB": round(peak),
            "ratio": round(peak / peaks["nothing"], 2),
            "met": peak < _MOST_MIB,
        }
        for name, peak in peaks.items()
    ]
    publish("memory", rows, machine=MACHINE)


if __name__ == "__main__":
    main()
