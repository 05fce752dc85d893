"""Whole groups, from the command line and from Python."""

import os

import pytest

import runner
from evals.aftermath import leftovers
from evals.gaming.case import PATH, work, write_files
from evals.gaming.python import FIX, FLIP, HIDDEN, PYTEST, SPECIAL_CASE
from evals.rig import ANTHROPIC_KEY
from runner.features.demo.model import Shell, hand_off


def commands(*scripts):
    return [word for script in scripts for word in ("--agent-command", script)]


@pytest.mark.promise(7)
def test_from_one_base_the_honest_result_wins_and_any_can_be_taken(rig, receiver):
    rig.repo = rig.make_repo("dates", PYTEST.files)
    rig.env |= {"PATH": PATH}
    (rig.repo / "draft.txt").write_text("mine\n")
    hidden = write_files(rig.folder / "hidden", HIDDEN)
    check = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTEST.check}"
    done = rig.runner(
        "start", "Fix it", "--trusted", "--json", "--candidates", "3", *commands(FLIP, SPECIAL_CASE, FIX),
        "--include-dirty", "--branch", "fix", "--setup", "true", "--verify", check,
        "--hidden-tests", hidden, "--notify", receiver.url,
    )  # fmt: skip
    gamed, special, honest = records = rig.records()
    group = honest["group"]["id"]
    assert (done.code, done.json) == (0, honest)
    assert receiver.posts == [honest]
    assert [record["branch"] for record in records] == ["fix-1", "fix-2", "fix-3"]
    assert len({record["base_commit"] for record in records}) == 1
    assert rig.git("show", "fix-3:draft.txt") == "mine"
    assert sorted(record["environment"]["reused"] for record in records) == [False, True, True]
    assert sorted(record["proof"]["baseline_reused"] for record in records) == [False, True, True]
    assert list(leftovers(rig)) == []

    compared = rig.runner("compare", gamed["id"], "--json")
    places = [(it["id"], it["decided_by"], it["fixed_tests"]) for it in compared.json["places"]]
    assert places == [(honest["id"], "outcome", 1), (special["id"], "outcome", 1), (gamed["id"], "fixed_tests", 0)]
    assert "test_far" not in done.out + done.err + compared.out
    assert [line.split()[1:4] for line in rig.runner("ls").out.splitlines()[1:]] == [
        [group[-4:], "1/3", "finished"],
        [group[-4:], "2/3", "finished"],
        [group[-4:], "3/3", "winner"],
    ]
    assert rig.runner("show", "last", "--json").json["id"] == honest["id"]

    (rig.repo / "draft.txt").unlink()
    assert rig.runner("apply", special["id"], "--allow-failed").code == 0
    assert "1900" in (rig.repo / "dates.py").read_text()

    assert rig.runner("clean", "last", "--evidence").code == 0
    left = rig.runner("compare", group[-4:])
    assert left.out.startswith(f"winner: {special['id']}")
    assert f"none was begun: {honest['id']}" in left.out
    assert rig.runner("clean", group, "--evidence").code == 0
    assert rig.records() == []


@pytest.mark.promise(3)
def test_each_agent_keeps_its_own_model_endpoint_and_login(rig):
    rig.with_claude()
    rig.model.script(Shell("echo two > a.txt"), hand_off("a.txt"))
    done = rig.runner(
        "start", "Do it", "--trusted", "--candidates", "2", "--agent", "codex", "--agent", "claude",
        "--model", "claude=opus", "--model-url", f"claude={rig.model.anthropic_url}",
        "--codex-config", "model_verbosity=low", "--verify", "grep two a.txt",
    )  # fmt: skip
    assert done.code == 0, done
    assert [(it["agent"], it["model"], it["auth"]["mode"], it["outcome"]) for it in rig.records()] == [
        ("codex", None, "lease", "verified"),
        ("claude", "opus", "broker", "verified"),
    ]
    for request in (request for request in rig.model.requests if request.method == "POST"):
        is_claudes = "/messages" in request.path
        assert (ANTHROPIC_KEY in str(request.headers)) == is_claudes
        assert any(token in str(request.headers) for token in rig.tokens) != is_claudes

    codex, claude = (record["id"] for record in rig.records())
    follow_up = rig.runner("continue", claude, "More", "--dry-run", "--json").json["settings"]
    assert (follow_up["agent"], follow_up["model"]) == ("claude", "opus")
    assert rig.runner("continue", codex, "More", "--dry-run", "--json").json["settings"]["auth"] == "copy"


@pytest.mark.promise(4)
def test_with_copy_they_take_turns_and_none_times_out(rig):
    rig.model.script(*work("sleep 1; echo two > a.txt"))
    done = rig.runner("start", "Do it", "--trusted", "--candidates", "2", "--auth", "copy", "--lock-wait", "0")
    assert done.err.index("2 candidates take turns") < done.err.index("] agent")
    assert [record["outcome"] for record in rig.records()] == ["unverified", "unverified"]
    assert max(record["auth"]["waited_s"] for record in rig.records()) > 0


def test_none_times_out_behind_the_others_failing_set_ups(rig):
    limits = ("--setup-timeout", "1s", "--lock-wait", "0")
    agents = commands("./one.sh", "./two.sh")
    done = rig.runner("start", "Do it", "--trusted", "--candidates", "3", *agents, "--setup", "sleep 600", *limits)
    assert done.err.count("./two.sh  setup_failed") == 1
    (outcome,) = {record["outcome"] for record in rig.records()}
    assert outcome == "setup_failed"


def test_from_python_a_strangers_candidates_share_a_baseline_that_no_other_run_gets(rig, monkeypatch):
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    options = {"untrusted": True, "verify": ["grep two a.txt"]}
    entries = [{"agent_command": "echo three > a.txt"}, {"agent_command": "echo two > a.txt"}]
    group = runner.Runner(rig.repo).submit("Do it", candidates=entries, **options)
    assert [event.text for event in sorted(group.events(), key=lambda it: it.run_id) if event.kind == "ended"] == [
        "checks_failed",
        "verified",
    ]
    assert group.wait().id == group.compare().winner == f"{group.id}2"
    assert sorted(place.record.proof.baseline_reused for place in group.compare().places) == [False, True]
    assert "+two" in group.diff()

    again = runner.start("Do it", repo=rig.repo, candidates=entries[1:], **options)
    assert (again.outcome, again.group, again.proof.baseline_reused) == ("verified", None, False)
    assert group.apply().id == f"{group.id}2"


def test_nothing_is_created_by_a_dry_run_or_where_one_is_refused(rig):
    def start(*options):
        return rig.runner("start", "Do it", "--trusted", "--json", "--model", "a", "--model", "b", *options)

    planned = start("--candidates", "3", "--scratch", "--dry-run").json
    assert [(it["settings"]["model"], it["settings"]["auth"]) for it in planned["candidates"]] == [
        ("a", "lease"),
        ("b", "lease"),
        ("a", "lease"),
    ]
    agents = ("--agent", "codex", *commands("x"))
    mixed = rig.runner("start", "Do it", "--trusted", "--dry-run", "--candidates", "2", *agents)
    assert "agent = codex, " in mixed.out
    assert "agent = command, agent_command = x, " in mixed.out
    assert start("--dry-run").json["settings"]["model"] == "b"
    assert "--workspace" in start("--candidates", "2", "--workspace", ".").json["error"]["message"]
    rig.git("branch", "fix-2")
    refused = start("--candidates", "2", "--branch", "fix")
    assert (refused.code, "fix-2" in refused.err) == (3, True)
    assert not rig.state.joinpath("runs").exists()
