"""The peak memory of `diff` and `report` on a 76 MB diff, beside that on a small one."""

from functools import partial
from pathlib import Path

from evals.bench.timing import MACHINE
from evals.bench.usage import Usage, median_usages, usage_of
from evals.report import publish
from evals.rig import record_of, rigged
from runner.features.demo.model import Shell, hand_off
from runner.units import MIB

_SMALL = "a small diff"
_LINES = "seq -f '%074.0f' 1000000"
_WORK = {
    _SMALL: "echo two > b.txt",
    "one file": f"{_LINES} > b.txt",
    # The stored patch that a report reads would lose a line of over 64 MiB whole, and leave nothing to measure.
    "huge lines": "head -c 76000000 /dev/zero | tr '\\0' x | fold -w 60000000 > b.txt",
    "20,000 files": f"mkdir many && {_LINES} | split -l 50 -a 4 - many/",
    # As much as an HTML page shows.
    "19,000 long lines": "seq -f '%03998.0f' 19000 | split -l 1000 - long-",
}
_COMMANDS = (
    "diff",
    "diff --stat",
    "diff --raw",
    "diff --json",
    "report",
    "report --format markdown",
    "report --format html",
    "report --format html --json",
)
_TARGET = 2
_SLOWEST_RUN_S = 900


def _row(figure: str, large: Usage, small: Usage) -> dict[str, object]:
    own = large.own_mib / small.own_mib
    largest = large.largest_mib / small.largest_mib
    return {
        "figure": figure,
        "runner MiB": round(large.own_mib),
        "on a small diff": round(small.own_mib),
        "ratio": round(own, 2),
        "largest process MiB": round(large.largest_mib),
        "its ratio": round(largest, 2),
        "CPU s": round(large.cpu_s, 2),
        "target": f"at most {_TARGET}",
        "met": "yes" if largest <= _TARGET else "NOT by git" if own <= _TARGET else "NO",
    }


def main() -> None:
    with rigged() as rig:
        subjects = {}
        for name, work in _WORK.items():
            rig.model.script(Shell(work), hand_off())
            record = record_of(rig.spawn("start", "--trusted", "--json", "Write"), timeout=_SLOWEST_RUN_S)
            size = Path(record["run_dir"], "result.patch").stat().st_size
            assert name == _SMALL or size > 50 * MIB, f"{name} left a patch of {size} bytes: {record['reason']}"
            for command in _COMMANDS:
                subjects[f"{command}: {name}"] = partial(usage_of, rig, *command.split(), record["id"])
        used = median_usages(dict(sorted(subjects.items())), rounds=3)
    rows = [
        _row(figure, usage, used[f"{figure.partition(':')[0]}: {_SMALL}"])
        for figure, usage in used.items()
        if not figure.endswith(_SMALL)
    ]
    publish("large_diff", rows, machine=MACHINE)


if __name__ == "__main__":
    main()
