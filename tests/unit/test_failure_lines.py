"""Which lines of a failed command's output are shown."""

import pytest

from runner.store.failure_lines import failure_lines

ADVICE = ["", "1 failed, 0 errors", "npm error Lifecycle script failed", "make: *** [Makefile:2: test] Error 1"]


@pytest.mark.parametrize(
    "line",
    [
        "E       assert 1 == 2",
        "FAILED tests/test_a.py::test_sum - assert 1 == 2",
        "ModuleNotFoundError: No module named 'yaml'",
        "  ● adds",
        "not ok 3 - adds",
        "--- FAIL: TestSum (0.00s)",
        "src/a.c:3:5: error: expected ';'",
        "error[E0308]: mismatched types",
        "a.ts(1,7): error TS2322: Type 'string' is not assignable",
        "a.py:1:8: F401 `os` imported but unused",
        "bash: line 1: pytest: command not found",
    ],
)
def test_the_cause_is_shown_and_not_the_totals(line):
    assert failure_lines(["test_error_handling PASSED", f"\x1b[31m{line}\x1b[0m", *ADVICE], 3) == [line]


def test_output_that_names_no_failure_is_shown_by_its_end():
    assert failure_lines(["one", "two", "", "three"], 2) == ["two", "three"]
