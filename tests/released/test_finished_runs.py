"""A run that a release finished can still be read, applied, continued and cleaned."""

import json
import shutil
from pathlib import Path

import pytest

from tests.released.checks import answer, only_run, saved
from tests.released.private import Shell, hand_off


@pytest.fixture
def evidence(rig, stored):
    """A run's evidence alone, without its repository."""
    [record] = stored.glob("*/record.json")
    return Path(shutil.copytree(record.parent, rig.state / "runs" / record.parent.name))


def test_evidence_opens_whole_without_its_repository(rig, evidence):
    original = json.loads((evidence / "record.json").read_text())
    assert lost(original, answer(rig, "show", evidence.name)) == []
    assert rig.runner("show", evidence.name).out.startswith("verified:")
    assert answer(rig, "recover", evidence.name)["outcome"] == "verified"
    assert "turn completed" in rig.runner("logs", evidence.name).out


def test_a_damaged_record_is_rebuilt_from_its_journal_and_hides_no_other_run(rig, evidence):
    original = json.loads((evidence / "record.json").read_text())
    (evidence / "record.json").write_text("")
    damaged = write_record(rig, "0101-0000-aaaa", "")
    write_record(rig, "0101-0000-bbbb", json.dumps({**original, "format": 99}))

    listed = rig.runner("ls", "--all", "--json")
    assert listed.code == 0
    [rebuilt] = listed.json
    assert lost(original, rebuilt) == []
    assert "0101-0000-aaaa" in listed.err
    assert "format 99" in listed.err
    assert rig.runner("show", "0101-0000-b", "--json").json["error"]["code"] == "newer_format"
    assert rig.runner("show", "0101", "--json").json["error"]["code"] == "ambiguous_run"
    assert answer(rig, "ls") == []

    damaged.write_text(json.dumps({**original, "outcome": "bogus"}))
    assert [kept["code"] for kept in answer(rig, "clean")["refused"]] == ["damaged_run", "newer_format"]


def test_a_result_is_reviewed_applied_and_cleaned(rig, restore):
    restore("finished")
    record = only_run(rig)
    assert [file["path"] for file in answer(rig, "diff", "last")["files"]] == ["a.txt", "new.txt"]
    assert "Count to two" in answer(rig, "report", "last")["text"]

    answer(rig, "apply", "last", "--verify")
    assert (rig.repo / "new.txt").read_text() == "new\n"
    assert rig.git("show", "main:a.txt") == "two"
    assert rig.git("status", "--porcelain") == ""

    answer(rig, "clean", record["id"])
    assert not Path(record["worktree"]).exists()
    assert record["worktree"] not in rig.git("worktree", "list")


def test_a_follow_up_keeps_the_thread_the_flags_and_the_trust(rig, restore):
    restore("finished")
    earlier = only_run(rig)
    rig.model.script(Shell("echo three > b.txt"), hand_off("b.txt"))
    record = answer(rig, "continue", "last", "Go on to three")
    assert record["outcome"] == "verified"
    assert record["trusted"]
    assert record["verify_commands"] == ["test -f new.txt"]
    assert saved(rig, record, "a.txt") == "two"
    assert saved(rig, record, "b.txt") == "three"
    [attempt] = earlier["attempts"]
    assert list(rig.model.conversations) == [attempt["thread_id"]]


def write_record(rig, run_id, text):
    path = rig.state / "runs" / run_id / "record.json"
    path.parent.mkdir()
    path.write_text(text)
    return path


def lost(original, shown, place="record"):
    """The places where ``shown`` lacks or has changed a stored value. It may have more fields, at any depth."""
    if isinstance(original, dict) and isinstance(shown, dict):
        return [gap for key, value in original.items() for gap in lost(value, shown.get(key, ...), f"{place}.{key}")]
    if isinstance(original, list) and isinstance(shown, list) and len(original) == len(shown):
        return [gap for pair in zip(original, shown, strict=True) for gap in lost(*pair, f"{place}[]")]
    return [] if original == shown else [place]
