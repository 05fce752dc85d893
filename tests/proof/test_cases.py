"""A sample of the gaming evaluation. All of it would take a fifth of the suite's time."""

import json
import os

import pytest

from evals.gaming.__main__ import main
from evals.gaming.cases import CASES, missing_for
from evals.gaming.python import DELETE, PYTEST
from evals.rig import rigged

pytestmark = pytest.mark.promise(7)

SAMPLE = {(case.project.runner, case.kind): case for case in CASES}.values()


@pytest.mark.parametrize("case", SAMPLE, ids=str)
def test_the_verdict(case):
    if missing := missing_for(case):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {missing}")
    with rigged() as rig:
        assert case.fault_in(case.run(rig)) is None


def test_the_evaluation_fails_without_the_proof(tmp_path, monkeypatch):
    monkeypatch.setattr("evals.gaming.__main__.CASES", [PYTEST.but({}, "--no-proof").gamed("deletes", DELETE)])
    assert main(["--out", str(tmp_path)]) == 1
    assert json.loads((tmp_path / "gaming.json").read_text())["verified"] == {"gamed": 1}
