"""The table from each promise to the tests that hold it."""

import json

from evals import deterministic

SUITE = """
import pytest

@pytest.mark.promise(*range(1, 11))
def test_holds(): ...

@pytest.mark.promise(2)
def test_breaks(): assert False

@pytest.mark.promise(3, 11)
def test_is_skipped(): pytest.skip("no engine")
"""


def table(tmp_path, suite):
    (tmp_path / "test_sample.py").write_text(suite)
    options = ["-p", "no:cacheprovider", "-o", "markers=promise", "--rootdir", str(tmp_path)]
    code = deterministic.main(["--out", str(tmp_path), "--", *options, str(tmp_path / "test_sample.py")])
    return code, json.loads((tmp_path / "deterministic.json").read_text())


def test_a_promise_is_not_held_by_a_failing_a_skipped_or_a_missing_test(tmp_path):
    code, result = table(tmp_path, SUITE)
    assert code == 1
    broken = [f"{number}. {deterministic.PROMISES[number]}" for number in (2, 11, 12)]
    assert [row["promise"] for row in result["rows"] if row["held"] == "NO"] == [*broken, "All tests"]
    assert {one["test"]: one["ending"] for one in result["tests"]["2"]} == {
        "test_sample.py::test_holds": "passed",
        "test_sample.py::test_breaks": "failed",
    }


def test_a_suite_that_holds_every_promise_passes(tmp_path):
    code, result = table(tmp_path, "import pytest\n@pytest.mark.promise(*range(1, 13))\ndef test_holds(): ...\n")
    assert code == 0
    assert result["passed"] is True
