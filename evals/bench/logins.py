"""Eight runs at once on one login, in each mode, with a model that takes 5 s."""

import time

from evals.bench.timing import MACHINE
from evals.report import publish
from evals.rig import rigged
from runner.features.demo.model import Pause, Shell, hand_off

_RUNS = 8


def main() -> None:
    taken = {}
    with rigged() as rig:
        rig.model.script(Pause(5), Shell("echo two > a.txt"), hand_off("a.txt"))
        login = rig.login.read_bytes()
        for mode in ("copy", "lease", "broker"):
            began = time.perf_counter()
            children = [rig.spawn("start", "--trusted", "--auth", mode, "Edit") for _ in range(_RUNS)]
            if {child.wait() for child in children} != {0}:
                raise RuntimeError(f"a {mode} run failed")
            taken[mode] = time.perf_counter() - began
        if rig.account.requests or rig.login.read_bytes() != login:
            raise RuntimeError("the token endpoint was called, or the login changed")
    rows = [
        {"auth": mode, "s": round(seconds, 1), "times sooner": round(taken["copy"] / seconds, 1)}
        for mode, seconds in taken.items()
    ]
    publish("logins", rows, machine=MACHINE, runs=_RUNS)


if __name__ == "__main__":
    main()
