"""The CPU time of `logs` on a check's 16 MiB of short lines, beside that on a short log."""

from functools import partial

from evals.bench.timing import MACHINE, ratio_row
from evals.bench.usage import median_usages, usage_of
from evals.report import publish
from evals.rig import rigged
from runner.features.demo.model import Shell, hand_off
from runner.store.logs import LOG_LIMIT

_SHORT = "a short log"
_SOURCES = {
    _SHORT: "seq 10",
    "numbers": "seq 9999999",
    "one letter a line": "yes",
    "passed tests, in colour": r"""seq -f "$(printf '\033[32mok\033[0m') test_error_%.0f" 9999999""",
    "one failure, repeated": "yes 'error: again'",
    "numbers and a repeated failure": "seq 9999999 | sed 's/.*000$/error: again/'",
}
_OPTIONS = ((), ("--full",), ("--follow",), ("--json",))  # --raw reads as --json does
_TARGET = 3


def main() -> None:
    with rigged() as rig:
        subjects = {}
        for name, source in _SOURCES.items():
            check = ("--verify", f"{source} | head -c {LOG_LIMIT}")
            record = rig.start(Shell("echo two > a.txt"), hand_off("a.txt"), args=check)
            assert record["outcome"] == "verified", record["reason"]
            for options in _OPTIONS:
                command = " ".join(["logs", *options])
                subjects[f"{command}: {name}"] = partial(usage_of, rig, "logs", record["id"], *options)
        used = median_usages(dict(sorted(subjects.items())), rounds=5)
    rows = [
        ratio_row(f"{figure}: CPU", usage.cpu_s, _SHORT, used[f"{figure.partition(':')[0]}: {_SHORT}"].cpu_s, _TARGET)
        for figure, usage in used.items()
        if not figure.endswith(_SHORT)
    ]
    publish("long_log", rows, machine=MACHINE)


if __name__ == "__main__":
    main()
