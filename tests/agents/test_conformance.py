"""What every agent must do, on the real programs. OpenCode is slow to start, so each run answers several questions."""

import os
import re
import time
from dataclasses import dataclass

import pytest

from evals.aftermath import leftovers, users_files
from evals.programs import pinned
from evals.rig import ANTHROPIC_KEY, OPENAI_KEY, ROOT
from runner.features.demo.model import Shell, hand_off

pytestmark = pytest.mark.timeout(400)

GRANTED = "granted-4f7a1c9e0b2d6835"
LINGER = Shell("echo begun > a.txt; touch ready; sleep 600")


@dataclass
class Agent:
    name: str
    options: tuple
    secrets: list
    resumes: bool = True


def codex(rig):
    return Agent("codex", ("--auth", "broker"), rig.tokens)


def claude(rig):
    return Agent("claude", rig.with_claude(), [ANTHROPIC_KEY])


def opencode(rig):
    page = (ROOT / "docs/guides/any-agent.md").read_text()
    rig.commit({"runner.toml": re.search(r"## OpenCode\n.*?```toml\n(.*?)```", page, re.DOTALL)[1]})
    rig.env["PATH"] = f"{pinned('opencode').parent}{os.pathsep}{rig.env['PATH']}"
    rig.env["OPENAI_API_KEY"] = OPENAI_KEY
    return Agent("command", ("--model", "scripted", "--model-url", rig.model.url), [OPENAI_KEY], resumes=False)


@pytest.fixture(params=[codex, claude, opencode])
def agent(request, rig):
    return request.param(rig)


def search_for(*values):
    """Names each place in the guest that holds one. The brackets keep the command from finding itself."""
    patterns = " ".join(f"-e '{value[-16:-1]}[{value[-1]}]'" for value in values)
    places = "/proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ /tmp /workspace /sandbox/*home /sandbox/input"
    # Claude Code has a function named grep, which passes over binary files such as these.
    return Shell(f"command grep -rls {patterns} {places}; echo searched")


@pytest.mark.promise(1, 3, 7)
def test_a_failed_check_is_repaired_and_the_real_key_stays_outside(rig, agent):
    first = [search_for(*agent.secrets), search_for(GRANTED), Shell("echo wrong > a.txt"), hand_off("a.txt")]
    repair = [Shell("echo right > a.txt"), hand_off("a.txt", title="Put the file right")]
    if not agent.resumes:
        rig.model.script(*repair, when="# What to mend")
    before = users_files(rig)
    check = "echo the file says $(cat a.txt); grep -q right a.txt"
    options = ("--verify", check, "--attempts", "2", "--env", f"GRANTED={GRANTED}")

    record = rig.start(*first, *repair, args=(*agent.options, *options), task="Correct a.txt")

    assert [attempt["outcome"] for attempt in record["attempts"]] == ["checks_failed", "verified"], record["reason"]
    assert record["agent"] == agent.name
    assert record["proof"]["level"] == "proven"
    assert record["changed_files"] == ["a.txt"]
    assert record["warnings"] == []
    assert record["network"]["blocked"] == []
    assert rig.git("show", f"{record['branch']}:a.txt") == "right"
    assert rig.git("log", "-1", "--format=%s", record["branch"]) == "Put the file right"
    assert "$ echo right > a.txt" in rig.runner("logs", record["id"]).out

    assert len(rig.model.conversations) == (1 if agent.resumes else 2)
    told = "\n".join(rig.conversation.messages)
    assert "Correct a.txt" in told
    assert "the file says wrong" in told

    opening, *_ = rig.model.conversations.values()
    with_the_key, with_the_granted_value, *_ = opening.outputs
    assert with_the_key.strip() == "searched"
    assert "/environ" in with_the_granted_value
    for request in rig.model.requests:
        sent = request.headers.get("x-api-key") or request.headers["authorization"].removeprefix("Bearer ")
        assert sent in agent.secrets
    stored = b"".join(path.read_bytes() for path in rig.state.rglob("*") if path.is_file())
    assert not [secret for secret in agent.secrets if secret.encode() in stored]
    assert users_files(rig) == before
    assert list(leftovers(rig)) == []


@pytest.mark.promise(5, 9, 10)
def test_a_kill_and_a_timeout_both_keep_the_work_and_leave_nothing(rig, agent):
    rig.model.script(LINGER)
    child = rig.spawn("start", "--trusted", *agent.options, "Task")
    rig.wait_for_log("prompt.md")
    began = time.monotonic()
    rig.wait_for_file("ready")
    time_to_start = time.monotonic() - began
    child.kill()
    child.wait()
    killed = rig.runner("recover", "last", "--json").json
    assert killed["outcome"] == "cancelled"
    assert rig.git("show", f"{killed['branch']}:a.txt") == "begun"

    # The deadline must find the agent at work. The longer one is for a machine that has just become busy.
    for factor in (1.5, 6):
        late = rig.start(LINGER, args=(*agent.options, "--timeout", f"{min(factor * time_to_start + 1, 120):.1f}"))
        if "ready" in late["changed_files"]:
            break
    assert late["outcome"] == "timed_out"
    assert late["reason"].startswith("guest deadline")
    assert rig.git("show", f"{late['branch']}:a.txt") == "begun"
    assert list(leftovers(rig)) == []
