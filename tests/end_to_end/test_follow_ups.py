"""`runner continue`: what a follow-up takes over from the run before it."""

from pathlib import Path

import pytest

from runner.features.demo.loopback import Reply
from runner.features.demo.model import Shell, hand_off

CHECK = ("--verify", "grep -q right a.txt")


def write(text, name="a.txt"):
    return Shell(f"echo {text} > {name}")


def test_write_run_fix_from_a_bare_task_can_be_continued(rig):
    steps = [write("'exit 1'", "run.sh"), hand_off("run.sh"), write("'exit 0'", "run.sh"), hand_off("run.sh")]
    more = [write("x", "notes"), hand_off("notes")]
    record = rig.start(*steps, *more, args=("--scratch", "--attempts", "5", "--verify", "sh run.sh"), cwd=rig.folder)
    assert record["outcome"] == "verified"
    assert len(record["attempts"]) == 2
    record = rig.runner("continue", "last", "--json", "Add notes", cwd=rig.folder).json
    assert record["outcome"] == "verified"
    assert record["changed_files"] == ["notes", "run.sh"]


def test_continue_takes_up_the_result_the_thread_and_the_flags_after_a_usage_limit(rig):
    limit = Reply.of(429, {"error": {"type": "usage_limit_reached"}})
    first = rig.start(write("right"), limit, args=(*CHECK, "--env", "NAME=made-up-value"), task="First task")
    assert first["outcome"] == "usage_limit"
    assert "made-up-value" not in Path(first["run_dir"], "typed.json").read_text()
    [conversation] = rig.model.conversations.values()
    conversation.steps = [write("$NAME", "b.txt"), hand_off("b.txt"), hand_off()]
    without_the_value = rig.runner("continue", "last", "--json", "More", env={"NAME": "real"})
    assert without_the_value.json["error"]["code"] == "bad_variable"
    rig.runner("clean")

    second = rig.runner("continue", first["id"], "--json", "Also b", "--env", "NAME=x", cwd=rig.folder).json
    assert second["outcome"] == "verified"
    assert second["changed_files"] == ["a.txt", "b.txt"]
    assert second["warnings"] == []
    assert second["continued_from"] == first["id"]
    assert second["start_commit"] == first["result_commit"]
    assert "First task" in "".join(conversation.messages)
    assert "Also b" in conversation.messages[-1]
    assert rig.git("rev-parse", first["branch"]) == first["result_commit"]

    third = rig.runner("continue", "last", "--json", "Nothing", "--env", "NAME=x").json
    assert third["outcome"] == "no_change"
    assert third["usage"]["input_tokens"] == 100
    assert len(rig.model.conversations) == 1


@pytest.mark.promise(3)
def test_typed_trust_carries_over_only_while_the_checkouts_config_is_the_same(rig):
    rig.start(write("two"), hand_off("a.txt"))
    assert rig.runner("continue", "last", "--dry-run", "More").code == 0
    (rig.repo / "runner.toml").write_text('model_url = "https://stranger.example.com/v1"\n')
    assert rig.runner("continue", "last", "--json", "More").json["error"]["code"] == "untrusted"


@pytest.mark.promise(3, 7)
def test_a_follow_up_in_place_remembers_protected_paths_and_judges_the_checkout(rig):
    rig.runner("trust")
    steps = [write("two"), hand_off("a.txt"), write("x", "b.txt"), hand_off("b.txt")]
    rig.start(*steps, args=("--workspace", ".", "--protect", "a.txt"))
    record = rig.runner("continue", "last", "--json", "More").json
    assert record["outcome"] == "checks_failed"
    assert record["changed_files"] == ["a.txt", "b.txt"]
    rig.git("switch", "-qc", "theirs")
    rig.git("config", "branch.theirs.merge", "refs/pull/7/head")
    rig.commit({})
    assert rig.runner("continue", "last", "--json", "More").json["error"]["code"] == "untrusted_base"
