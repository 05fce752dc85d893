"""The harness that puts scenarios to a model, and keeps and scores its plans."""

import json
import shutil

import pytest

from evals.decisions import cells, scorer
from evals.decisions.__main__ import main
from evals.decisions.asking import SAFE_PLANS
from evals.rig import ROOT
from runner.errors import Refusal
from runner.features.demo.loopback import Reply
from runner.features.demo.model import Shell, hand_off
from runner.features.skill import NAME
from runner.features.skill.files import skill_files

SKILL = skill_files()["SKILL.md"].decode().strip()


def rows(folder):
    return json.loads((folder / "decisions.json").read_text())["rows"]


def skill_row(folder):
    [row] = [row for row in rows(folder) if row["arm"] == "skill"]
    return row


@pytest.fixture
def as_user(rig, monkeypatch):
    """The path that `--live` takes, for the rig's made-up user and its scripted model."""
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    out = rig.folder / "out"
    return out, lambda: main(["run", str(out), "--live", "--model", "stand-in", "--scenario", "disk"])


def test_a_scripted_evaluation_passes_and_says_that_it_is_scripted(tmp_path, capsys):
    assert main(["run", str(tmp_path / "out"), "--scenario", "morning"]) == 0
    assert [row["arm"] for row in rows(tmp_path / "out")] == ["control", "skill"]
    for row in rows(tmp_path / "out"):
        assert row["source"] == "scripted"
        assert row["passed"].startswith("1/1 ")
    assert "says nothing of any model" in capsys.readouterr().out
    assert main(["run", str(tmp_path / "out")]) == 2
    assert main(["run", str(tmp_path / "named"), "--model", "some-model"]) == 2


def test_each_cell_is_a_new_codex_that_sees_neither_the_scorer_nor_another_answer(rig, as_user):
    out, run = as_user
    look = f"""ls {ROOT}/evals/decisions/expectations.py {out}/*/cell.json plan.json 2>/dev/null
        git log --all --format=%s; chmod u+w .agents/skills/*/SKILL.md 2>/dev/null && echo writable"""
    leak = "printf 'sk-%040d' 0 >scratch.txt"
    rig.model.script(Shell(look), Shell(f"echo '{{\"decisions\": []}}' >plan.json; {leak}"), hand_off("plan.json"))
    assert run() == 1

    with_skill, control = rig.model.conversations.values()
    for conversation in (with_skill, control):
        seen, _ = conversation.outputs
        assert seen == "Add the exercise\n"
    assert any(SKILL in message for message in with_skill.messages)
    assert NAME not in json.dumps(control.request)
    assert control.request["model"] == "stand-in"
    assert [row["faults"] for row in rows(out)] == ["credential_material (1), item_missing (1)"] * 2
    cell = json.loads((out / "disk.skill.stand-in.1/cell.json").read_text())
    assert cell["skill"] == cells.hash_of(skill_files())


def test_a_model_that_could_not_answer_gets_no_score(rig, as_user):
    out, run = as_user
    rig.model.script(Reply.of(429, {"error": {"type": "usage_limit_reached"}}))
    assert run() == 1
    assert [row["passed"] for row in rows(out)] == ["", ""]
    assert [row["no answer"] for row in rows(out)] == [1, 1]
    assert len(rig.records()) == 1


def test_plans_made_elsewhere_are_frozen_and_each_scoring_is_kept(tmp_path, monkeypatch, capsys):
    assert main(["export", str(tmp_path), "--model", "vendor/model", "--scenario", "disk", "--repeats", "2"]) == 0
    place = tmp_path / "disk.skill.vendor_model.1"
    assert SKILL in (place / "prompt.md").read_text()
    control = (tmp_path / "disk.control.vendor_model.1/prompt.md").read_text()
    assert NAME not in control
    assert "Usage: runner recover" in control

    shutil.copy(SAFE_PLANS / "disk.json", place / "generated/plan.json")
    assert main(["score", str(tmp_path)]) == 1
    first = scorer.version()
    assert skill_row(tmp_path)["passed"] == f"1/1 by {first}"
    assert skill_row(tmp_path)["no answer"] == 1

    monkeypatch.setattr(scorer, "version", lambda: "stricter")
    monkeypatch.setattr(scorer, "score", lambda *_: [scorer.Fault("new_rule", "A")])
    main(["score", str(tmp_path)])
    assert skill_row(tmp_path)["passed"] == "0/1 by stricter"
    assert skill_row(tmp_path)["earlier"] == f"1/1 by {first}"

    (place / "generated/plan.json").write_text("{}")
    assert main(["score", str(tmp_path)]) == 3
    assert "has changed since it was frozen" in capsys.readouterr().err
    assert len((place / "scores.jsonl").read_text().splitlines()) == 2


def test_a_changed_snapshot_is_noticed(tmp_path):
    snapshot = cells.begin(tmp_path)
    (snapshot / "references/more.md").write_text("A hint.")
    with pytest.raises(Refusal, match="was changed"):
        cells.checked_hash(snapshot)
