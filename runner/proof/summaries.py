"""The counts that test runners print."""

import re
from typing import NamedTuple

from runner.models import Counts

_COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]|\r")


class _Format(NamedTuple):
    """``summary`` finds the lines. In those, each other pattern finds numbers to add up."""

    summary: str
    total: str = ""
    passed: str = r"(\d+) x?passed"
    failed: str = r"(\d+) failed"
    skipped: str = r"(\d+) (?:skipped|xfailed|todo|ignored|pending|expected fail)"
    errors: str = r"(\d+) errors?"


_FORMATS = {
    "ctest": _Format(
        r"^\d+% tests passed.*|^\s+\d+ - .* \(Skipped\)$|^No tests were found!!!",
        total=r"out of (\d+)",
        failed=r"(\d+) tests? failed",
        skipped=r"\(Skipped\)()",
    ),
    "pytest": _Format(r"^(?:=+ )?(?:\d+ [a-z ]+(?:, \d+ [a-z ]+)*|no tests ran) in [\d.]+s\b"),
    "unittest": _Format(
        r"^Ran \d+ tests? in [\d.]+s\n\n(?:OK|FAILED|NO TESTS RAN).*",
        total=r"Ran (\d+)",
        failed=r"(?:\(failures|errors|unexpected successes)=(\d+)",
        skipped=r"(?:skipped|expected failures)=(\d+)",
    ),
    "Jest": _Format(r"^Tests: .*\d total$"),
    "Vitest": _Format(r"^ +Tests  (?:.*\(\d+\)|no tests)$"),
    "Mocha": _Format(
        r"^ +\d+ passing \(.*(?:\n +\d+ (?:pending|failing))*", passed=r"(\d+) passing", failed=r"(\d+) failing"
    ),
    "node:test": _Format(
        r"^[#\u2139] tests \d+(?:\n[#\u2139] [a-z]+ \d+)+",
        passed=r"pass (\d+)",
        failed=r"(?:fail|cancelled) (\d+)",
        skipped=r"(?:skipped|todo) (\d+)",
        errors="",
    ),
    "tape": _Format(
        r"^# tests \d+\n# pass  \d+(?:\n# [a-z]+  \d+)*|^ +total: +\d+\n +passing: +\d+(?:\n +failing: +\d+)?",
        passed=r"pass(?:ing:)? +(\d+)",
        failed=r"fail(?:ing:)? +(\d+)",
        skipped=r"skip +(\d+)",
    ),
    "Bun": _Format(
        r"^ *\d+ pass(?:\n *\d+ (?:skip|todo|filtered out))*\n *\d+ fail(?:\n *\d+ errors?)?$",
        passed=r"(\d+) pass",
        failed=r"(\d+) fail",
        skipped=r"(\d+) (?:skip|todo)",
    ),
    "cargo": _Format(r"^test result: \w+\. \d+ passed.*"),
}
# cargo and Bun do much else than test, and tape's output often goes through a formatter.
KNOWN_RUNNERS = frozenset(map(str.lower, _FORMATS)) - {"cargo", "bun", "tape"}
# Now, while the agent works, and not when somebody waits for the verdict.
_SUMMARIES = {runner: re.compile(form.summary, re.MULTILINE) for runner, form in _FORMATS.items()}
_LONGEST_LINE = 400
_MOST_DIGITS = 9


def counts_in(output: str) -> Counts | None:
    """The sum of all summaries, or ``None`` where there is none."""
    text = "\n".join(line[:_LONGEST_LINE] for line in _COLOURS.sub("", output).split("\n"))
    found = []
    for runner, form in _FORMATS.items():
        summaries = _SUMMARIES[runner].findall(text)
        if runner == "ctest" and summaries:
            # It shows the output of failed tests alone, so their own summaries would come and go.
            return _read(form, "\n".join(summaries))
        found += [_read(form, summary) for summary in summaries]
    return Counts.total_of(found) if found else None


def _read(form: _Format, summary: str) -> Counts:
    def number(pattern: str) -> int:
        """An empty group counts as one."""
        return sum(int(digits[:_MOST_DIGITS] or 1) for digits in re.findall(pattern, summary)) if pattern else 0

    skipped = number(form.skipped)
    failed = number(form.failed)
    if not form.total:
        return Counts(passed=number(form.passed), failed=failed, skipped=skipped, errors=number(form.errors))
    ran = max(number(form.total) - skipped, 0)
    failed = min(failed, ran)  # one test can fail several times, in its subtests
    return Counts(passed=ran - failed, failed=failed, skipped=skipped)
