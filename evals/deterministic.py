"""The test suite, which needs no credential, with a table from each promise to the tests that hold it.

This module is also the pytest plug-in that notes each test's promises.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from evals.report import RESULTS, publish
from evals.rig import ROOT

PROMISES = {
    1: "One writer",
    2: "The guest sees only what was granted",
    3: "Only auth.json crosses",
    4: "One login, one refresher",
    5: "Time is bounded twice",
    6: "The network is closed unless allowed",
    7: "The host decides the verdict",
    8: "What the guest leaves is data",
    9: "No work is lost",
    10: "Only what the run owns is removed",
    11: "In doubt, stop and preserve",
    12: "Evidence tells what was in force",
}


@dataclass(frozen=True)
class Result:
    test: str
    ending: str
    promises: list[int]


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        numbers = [number for mark in item.iter_markers("promise") for number in mark.args]
        if unknown := set(numbers) - PROMISES.keys():
            raise pytest.UsageError(f"{item.nodeid} names a promise that does not exist: {unknown.pop()!r}")
        item.user_properties += [("test", item.nodeid), *(("promise", number) for number in numbers)]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m evals.deterministic", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS, help="Where deterministic.json and deterministic.md go.")
    parser.add_argument("--quick", action="store_true", help="Leave out the tests that are marked as slow.")
    parser.add_argument("pytest", nargs="*", help="Arguments for pytest, after --. Default: every test, in parallel.")
    given = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        junit = Path(folder, "results.xml")
        command = [sys.executable, "-m", "pytest", "-q", "-p", "evals.deterministic", f"--junitxml={junit}"]
        workers = (os.cpu_count() or 1) + 2  # tests also wait, for disks and deadlines
        chosen = given.pytest or ["-n", str(workers), "--dist", "worksteal"]
        if given.quick:
            chosen += ["-m", "not slow"]
        code = subprocess.run([*command, *chosen], cwd=ROOT, stdout=sys.stderr.fileno(), check=False).returncode
        results = _read(junit) if junit.exists() else []
    holders = {number: [result for result in results if number in result.promises] for number in PROMISES}
    rows = [_row(f"{number}. {words}", holders[number]) for number, words in PROMISES.items()]
    passed = code == 0 and all(row["held"] == "yes" for row in rows)
    rows.append({**_row("All tests", results), "held": "yes" if passed else "NO", "tests in": ""})
    tests = {str(number): [asdict(result) for result in found] for number, found in holders.items()}
    publish("deterministic", rows, given.out, model="scripted", passed=passed, tests=tests)
    return 0 if passed else 1


def _read(junit: Path) -> list[Result]:
    results = []
    for case in ElementTree.parse(junit).iter("testcase"):
        noted = [(note.get("name"), note.get("value", "")) for note in case.iter("property")]
        tags = {child.tag for child in case}
        ending = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
        promises = [int(value) for name, value in noted if name == "promise"]
        results.append(Result(dict(noted).get("test", case.get("name", "")), ending, promises))
    return results


def _row(name: str, results: Sequence[Result]) -> dict[str, object]:
    """A promise that no passing test holds is not held."""
    counts = Counter(result.ending for result in results)
    return {
        "promise": name,
        "held": "yes" if counts["passed"] and not counts["failed"] else "NO",
        **{ending: counts[ending] for ending in ("passed", "failed", "skipped")},
        "tests in": ", ".join(sorted({result.test.partition("::")[0].removeprefix("tests/") for result in results})),
    }


if __name__ == "__main__":
    sys.exit(main())
