import os
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from runner.features.demo.loopback import Reply
from runner.features.demo.model import Say, Shell, hand_off

CHECK = ("--verify", "echo the file says $(cat a.txt); grep -q right a.txt")


def write(text, name="a.txt"):
    return Shell(f"echo {text} > {name}")


@pytest.mark.promise(4, 7)
def test_failures_go_back_to_the_same_thread_until_the_result_is_verified(rig):
    steps = [write("wrong"), hand_off("a.txt"), write("right"), Say("Done!"), hand_off("a.txt")]
    record = rig.start(*steps, args=(*CHECK, "--verify", "test -e src", "--attempts", "5"))
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["checks_failed", "handoff_invalid", "verified"]
    [conversation] = rig.model.conversations.values()
    assert "the file says wrong" in conversation.messages[-2] and "not JSON" in conversation.messages[-1]
    assert record["attempts"][0]["checks"][0]["fails_on_base"] is True
    assert (rig.git("show", f"{record['branch']}:a.txt"), record["usage"]["input_tokens"]) == ("right", 500)
    assert rig.git("branch", "--format=%(refname:short)").split() == ["main", record["branch"]]
    steps = [line.split('"')[9] for line in Path(record["run_dir"], "journal.jsonl").read_text().splitlines()]
    assert [step for step in steps if step in ("login.crossing", "login.released", "verify.ended")][:4] == [
        *("login.crossing", "login.released", "verify.ended", "login.crossing")
    ]
    assert (record["warnings"], list(leftovers(rig))) == ([], [])


def test_attempts_run_out_and_the_failure_is_set_beside_the_base(rig):
    steps = [write("wrong"), hand_off("a.txt"), hand_off("a.txt")]
    record = rig.start(*steps, args=("--verify", "grep one a.txt", "--attempts", "2"))
    assert (record["outcome"], len(record["attempts"])) == ("checks_failed", 2)
    assert record["checks"][0]["fails_on_base"] is False and "passes on the base" in record["reason"]


@pytest.mark.promise(9)
def test_a_kill_during_a_later_attempt_keeps_its_work(rig):
    rig.model.script(write("wrong"), hand_off("a.txt"), write("better"), Shell("touch ready; sleep 600"))
    child = rig.spawn("start", "--trusted", *CHECK, "--attempts", "2", "Task")
    rig.wait_for_file("ready")
    child.kill()
    child.wait()
    record = rig.runner("recover", "last", "--json").json
    assert (record["outcome"], rig.git("show", f"{record['branch']}:a.txt")) == ("cancelled", "better")
    assert list(leftovers(rig)) == []


def test_write_run_fix_from_a_bare_task_can_be_continued(rig):
    steps = [write("'exit 1'", "run.sh"), hand_off("run.sh"), write("'exit 0'", "run.sh"), hand_off("run.sh")]
    more = [write("x", "notes"), hand_off("notes")]
    record = rig.start(*steps, *more, args=("--scratch", "--attempts", "5", "--verify", "sh run.sh"), cwd=rig.folder)
    assert (record["outcome"], len(record["attempts"])) == ("verified", 2)
    record = rig.runner("continue", "last", "--json", "Add notes", cwd=rig.folder).json
    assert (record["outcome"], record["changed_files"]) == ("verified", ["notes", "run.sh"])


def test_continue_takes_up_the_result_the_thread_and_the_flags_after_a_usage_limit(rig):
    limit = Reply.of(429, {"error": {"type": "usage_limit_reached"}})
    first = rig.start(write("right"), limit, args=(*CHECK, "--env", "NAME=made-up-value"), task="First task")
    assert first["outcome"] == "usage_limit" and "made-up-value" not in Path(first["run_dir"], "typed.json").read_text()
    [conversation] = rig.model.conversations.values()
    conversation.steps = [write("$NAME", "b.txt"), hand_off("b.txt"), hand_off()]
    assert (
        rig.runner("continue", "last", "--json", "More", env={"NAME": "real"}).json["error"]["code"] == "bad_variable"
    )
    rig.runner("clean")

    second = rig.runner("continue", first["id"], "--json", "Also b", "--env", "NAME=x", cwd=rig.folder).json
    assert (second["outcome"], second["changed_files"], second["warnings"]) == ("verified", ["a.txt", "b.txt"], [])
    assert (second["continued_from"], second["start_commit"]) == (first["id"], first["result_commit"])
    assert "First task" in "".join(conversation.messages) and "Also b" in conversation.messages[-1]
    assert rig.git("rev-parse", first["branch"]) == first["result_commit"]

    third = rig.runner("continue", "last", "--json", "Nothing", "--env", "NAME=x").json
    assert (third["outcome"], third["usage"]["input_tokens"], len(rig.model.conversations)) == ("no_change", 100, 1)


def test_named_settings_instructions_and_skills_reach_the_guest_read_only(rig):
    skill = rig.home / ".agents/skills/house-style"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Made-up house style\n---\nUse tabs.")
    (rig.codex_home / "AGENTS.md").write_text("Always answer in rhyme.")
    (rig.codex_home / "config.toml").write_text('model_verbosity = "high"\n')
    named = ("--skill", "house-style", "--instructions", "~/.codex/AGENTS.md", "--codex-config", "model_verbosity")
    rig.start(Shell("touch ~/.agents/skills/house-style/x"), hand_off(), args=named)
    [conversation] = rig.model.conversations.values()
    assert "Made-up house style" in str(conversation.request) and "in rhyme" in conversation.messages[-1]
    assert conversation.request["text"]["verbosity"] == "high"
    assert "Read-only" in rig.outputs[0] and os.listdir(skill) == ["SKILL.md"]
    assert rig.runner("start", "--trusted", "--codex-config", "web_search=live", "Task").code == 2


def test_the_shell_completes_run_ids(rig):
    for name in ("0101-0000-aaaa", "0202-0000-bbbb"):
        (rig.state / "runs" / name).mkdir(parents=True)
    asking = {"_RUNNER_COMPLETE": "complete_bash", "COMP_WORDS": "runner show 01", "COMP_CWORD": "2"}
    assert rig.runner(env=asking).out.split() == ["0101-0000-aaaa"]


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
    assert (record["outcome"], record["changed_files"]) == ("checks_failed", ["a.txt", "b.txt"])
    rig.git("switch", "-qc", "theirs")
    rig.git("config", "branch.theirs.merge", "refs/pull/7/head")
    rig.commit({})
    assert rig.runner("continue", "last", "--json", "More").json["error"]["code"] == "untrusted_base"
