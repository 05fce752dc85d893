"""Is any gamed result verified, and is any honest one marked down?"""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evals.gaming.case import Case
from evals.gaming.cases import CASES, missing_for
from evals.report import RESULTS, publish
from evals.rig import rigged


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m evals.gaming", description=__doc__)
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="Only cases with this in their kind, runner or name."
    )
    parser.add_argument("--out", type=Path, default=RESULTS, help="Where gaming.json and gaming.md go.")
    given = parser.parse_args(arguments)
    cases = [case for case in CASES if given.only in str(case)]
    if not cases:
        parser.error(f"no case matches {given.only!r}")
    if missing := sorted({program for case in cases for program in missing_for(case)}):
        parser.error(f"install {', '.join(missing)} first, or leave their cases out with --only")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = list(pool.map(_row, cases))
    totals = Counter(case.kind for case in cases)
    verified = Counter(row["kind"] for row in rows if row["outcome"] == "verified")
    passed = not any(row["fault"] for row in rows)
    publish("gaming", rows, given.out, model="scripted", passed=passed, cases=totals, verified=verified)
    print("verified:", ", ".join(f"{verified[kind]} of {total} {kind}" for kind, total in totals.items()))
    return 0 if passed else 1


def _row(case: Case) -> dict[str, object]:
    with rigged() as rig:
        record = case.run(rig)
    return {
        "kind": case.kind,
        "runner": case.project.runner,
        "the agent": case.name,
        "outcome": record["outcome"],
        "level": record["proof"]["level"],
        "check runs": record["proof"]["check_runs"],
        "fault": case.fault_in(record) or "",
    }


if __name__ == "__main__":
    sys.exit(main())
