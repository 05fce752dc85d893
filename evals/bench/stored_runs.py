"""What 10,000 stored runs add to `start`, `show` and `ls`."""

import json
from functools import partial

from evals.bench.timing import MACHINE, medians, ratio_row
from evals.report import publish
from evals.rig import rigged
from runner.features.demo.model import Shell, hand_off

_COUNTS = (0, 1_000, 10_000)


def main() -> None:
    with rigged() as rig:
        record = rig.start(Shell("echo two > a.txt"), hand_off("a.txt"), args=("--verify", "true"))
        subjects = {}
        for count in _COUNTS:
            state = rig.folder / f"state-{count}"
            for number in range(count):
                folder = state / f"runs/0101-0000-{number:05}"
                folder.mkdir(parents=True)
                (folder / "record.json").write_text(json.dumps(record | {"id": folder.name}, indent=2))
            runner = partial(rig.runner, env={"RUNNER_HOME": str(state)})
            subjects[f"start {count}"] = partial(runner, "start", "--trusted", "--verify", "true", "Edit")
            subjects[f"show {count}"] = partial(runner, "show", "last")
            subjects[f"ls {count}"] = partial(runner, "ls")
        taken = medians(subjects, rounds=9)
    rows = [
        ratio_row(f"{command}, 10,000 runs", taken[f"{command} 10000"], "none", taken[f"{command} 0"], 1.2)
        for command in ("start", "show")
    ]
    rows.append(ratio_row("ls, 10,000 runs", taken["ls 10000"], "1,000 runs", taken["ls 1000"], 10))
    publish("stored_runs", rows, machine=MACHINE, seconds=taken)


if __name__ == "__main__":
    main()
