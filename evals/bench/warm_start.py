"""A whole run that starts from a stored environment of 20,000 files, beside one with no set-up."""

from functools import partial

from evals.bench.timing import MACHINE, medians, ratio_row
from evals.report import publish
from evals.rig import rigged
from runner.features.demo.model import Shell, hand_off

_SETUP = "for d in $(seq 200); do mkdir -p build/$d; for f in $(seq 100); do echo $d $f > build/$d/$f; done; done"


def main() -> None:
    with rigged() as rig:
        rig.model.script(Shell("echo two > a.txt"), hand_off("a.txt"))
        start = partial(rig.runner, "start", "--trusted", "--backend", "bubblewrap", "Edit")
        warm = partial(start, "--setup", _SETUP, "--setup-input", ".gitignore", "--verify", "test -e build/200/100")
        taken = medians({"warm": warm, "none": partial(start, "--verify", "test -e a.txt")}, rounds=11)
    row = ratio_row("warm start, 20,000 dependency files", taken["warm"], "no set-up", taken["none"], 1.3)
    publish("warm_start", [row], machine=MACHINE)


if __name__ == "__main__":
    main()
