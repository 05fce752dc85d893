"""A record's proof in a few labelled lines, for the summary, the reports and `apply`. It works on plain JSON."""

from collections.abc import Iterator
from typing import Any

NAMED = ("fixed", "broken", "missing", "skipped", "new")
_RUNS = {
    "base": "base",
    "result": "result",
    "base_tests_on_result": "base's tests on the result",
    "new_tests_on_base": "new tests on the base",
}
_HIDDEN = {"passed": "passed", "failed": "FAILED", "not_seen": "NOT SEEN to run"}


def counts_by_run(proof: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, label in _RUNS.items():
        if counts := proof[key]:
            yield label, _in_words(counts)
    if hidden := proof["hidden"]:
        yield "hidden tests", _HIDDEN[hidden["status"]]


def _in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{number} {name}" for name, number in counts.items() if number) or "no tests"
