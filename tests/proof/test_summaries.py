import pytest

from runner.models import Counts
from runner.proof.junit import Case, UnreadableReport, cases_in
from runner.proof.summaries import counts_in

PRINTED = {
    "pytest": "=========== 1 failed, 3 passed, 1 skipped, 1 xfailed, 4 warnings in 0.12s ===========",
    "pytest -q": "\x1b[31m1 failed\x1b[0m, 3 passed, 2 skipped, 7 deselected in 61.00s (0:01:01)\r",
    "unittest": "Ran 6 tests in 0.001s\n\nFAILED (errors=1, skipped=1, expected failures=1)",
    "Jest": "Test Suites: 1 failed, 1 total\nTests:       1 failed, 1 skipped, 1 todo, 3 passed, 6 total",
    "Vitest": " Test Files  1 failed (1)\n      Tests  1 failed | 3 passed | 2 skipped (6)",
    "Mocha": "  3 passing (4ms)\n  2 pending\n  1 failing",
    "node:test": "# tests 6\n# suites 1\n# pass 3\n# fail 1\n# cancelled 0\n# skipped 1\n# todo 1",
    "tape": "1..6\n# tests 6\n# pass  3\n# skip  2\n# fail  1",
    "Bun": " 3 pass\n 1 skip\n 1 todo\n 1 fail\n 4 expect() calls\nRan 6 tests across 1 file. [12.00ms]",
    "cargo": "test result: ok. 2 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s\n"
    "test result: FAILED. 1 passed; 1 failed; 2 ignored; 0 measured; 0 filtered out; finished in 0.00s",
    "ctest": "83% tests passed, 1 tests failed out of 6\n\nThe following tests did not run:\n"
    "\t  5 - slow (Skipped)\n\t  6 - slower (Skipped)",
}


@pytest.mark.parametrize("runner", PRINTED)
def test_each_runners_summary_is_read(runner):
    assert counts_in(f"noise\n{PRINTED[runner]}\n") == Counts(passed=3, failed=1, skipped=2)


@pytest.mark.parametrize(
    "output", ["", "ok", "3 passed", "All checks passed!", "1" * 100_000 + " passed in 1s"], ids=len
)
def test_other_output_has_no_counts(output):
    assert counts_in(output) is None


def test_a_report_names_its_tests_at_any_depth():
    report = b"""<testsuites><testcase name="top" classname="test"/><testsuite><testsuite>
        <testcase classname="a" name="bad"><failure/></testcase><testcase classname="a" name="off"><skipped/></testcase>
        <testcase name="b"><error message="collection failure"/></testcase></testsuite></testsuite></testsuites>"""
    expected = {"top": "passed", "a::bad": "failed", "a::off": "skipped", "b": "unloaded"}
    assert cases_in(report) == [Case(*item) for item in expected.items()]


@pytest.mark.parametrize(
    "report",
    [
        b"",
        b"<html/>",
        b'<?xml version="1.0" encoding="nonsense"?><testsuite/>',
        b'<!DOCTYPE a [<!ENTITY b "many">]><testsuite><testcase name="&b;"/></testsuite>',
    ],
)
def test_anything_else_is_not_read(report):
    with pytest.raises(UnreadableReport):
        cases_in(report)
