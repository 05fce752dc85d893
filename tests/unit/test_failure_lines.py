"""Which lines of a failed command's output are shown."""

import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.store import failure_lines as failures
from runner.store.failure_lines import failure_lines, names_a_failure, suspect_lines, without_colour

ADVICE = ["", "1 failed, 0 errors", "npm error Lifecycle script failed", "make: *** [Makefile:2: test] Error 1"]
WORDS = [
    b"\n",
    b"\n",
    b" ",
    b":",
    b"1:2",
    b"...",
    b"ERR",
    b"OR",
    b"Error",
    b"error",
    b"\x1b[",
    b"\x1b[1m",
    b"m",
    b"\xc3",
]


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


def is_failure(line):
    return names_a_failure(without_colour(line.decode(errors="replace")))


@pytest.mark.parametrize("rule", re.split(r"\s\|\s", re.sub(r"#.*", "", failures._FAILURE.pattern)))
@settings(max_examples=8)
@given(data=st.data())
def test_each_rule_has_a_clue(rule, data):
    """A rule without one would be missed in the middle of a long output."""
    alphabet = st.characters(max_codepoint=0x2800, exclude_characters="\n\x1b")
    line = data.draw(st.from_regex(re.compile(rule, re.VERBOSE), fullmatch=True, alphabet=alphabet))
    assert list(suspect_lines(f"before:1\n{line}\nafter".encode())) == [line.encode()]


@given(st.lists(st.sampled_from(WORDS), max_size=40).map(b"".join), st.integers(1, 30), st.integers(1, 3))
def test_sifting_loses_no_failure_wherever_a_part_ends(output, size, many):
    with mock.patch.multiple(failures, _SIFTED_AT_ONCE=size, _MANY_CLUES=many):
        sifted = list(filter(is_failure, suspect_lines(output)))
    assert sifted == list(filter(is_failure, dict.fromkeys(output.split(b"\n"))))
