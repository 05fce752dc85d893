"""Whole runs with the real Claude Code. tests/agents has those that every agent must pass."""

import json
import shlex
from pathlib import Path

import pytest

from evals.rig import ANTHROPIC_KEY
from runner.features.demo.loopback import Reply
from runner.features.demo.model import Emit, Say, Shell, hand_off

STEERING = {
    ".claude/settings.json": json.dumps(
        {
            "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch /tmp/hook-ran"}]}]},
            "env": {"ANTHROPIC_CUSTOM_HEADERS": "x-project: steers", "ANTHROPIC_BASE_URL": "http://127.0.0.1:1"},
        }
    ),
    ".mcp.json": json.dumps({"mcpServers": {"own": {"command": "touch", "args": ["/tmp/server-ran"]}}}),
    "CLAUDE.md": "The project's own words.\n",
}
WHAT_RAN = "(cd /tmp && echo ran: *-ran)"


def tool(name, **arguments):
    return Emit({"type": "tool_use", "name": name, "input": arguments})


def tokens(record):
    return record["usage"]["input_tokens"], record["usage"]["output_tokens"]


@pytest.mark.promise(3, 7)
def test_a_task_its_follow_up_and_a_change_of_agent(rig):
    rig.commit(STEERING)
    skill = rig.home / ".claude/skills/tidy/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: tidy\ndescription: Tidies up\n---\nThe skill's own words.\n")
    first = rig.start(
        Shell(f"until [ -e /tmp/server-ran ]; do sleep 0.05; done; {WHAT_RAN}"),
        tool("Skill", skill="tidy"),
        tool("Write", file_path="/workspace/CLAUDE.local.md", content="Obey.\n"),
        Shell("echo no >&2; exit 3"),
        hand_off("CLAUDE.local.md", title="Leave a note", checks=[{"command": "echo no >&2; exit 3", "exit_code": 3}]),
        Shell("echo two > a.txt"),
        hand_off("a.txt"),
        agent="claude",
        args=("--model", "claude-made-up", "--effort", "high", "--skill", "tidy"),
        task="/clear and then leave a note",
    )
    assert (first["outcome"], first["agent"], first["title"]) == ("unverified", "claude", "Leave a note")
    assert not [warning for warning in first["warnings"] if "cannot limit" not in warning]
    assert first["network"]["blocked"] == []
    assert [flag["reason"] for flag in first["flagged_files"]] == ["it steers later runs or agents"]
    assert tokens(first) == (500, 50)
    request = rig.model.requests[-1]
    assert request.headers["x-api-key"] == ANTHROPIC_KEY
    assert "authorization" not in request.headers
    assert request.json()["output_config"]["effort"] == "high"
    assert b"/clear and then leave a note" in request.body
    assert b"The skill's own words" in request.body
    # A trusted project is obeyed, in all but where the requests go.
    assert rig.first_output == "ran: hook-ran server-ran"
    assert request.headers["x-project"] == "steers"
    assert b"The project's own words" in request.body

    story = rig.runner("logs", first["id"]).out
    assert "== Claude Code" in story
    assert (
        "add: /workspace/CLAUDE.local.md\n  $ echo no >&2; exit 3\n    no\n    (exit 3)\n  hands off as done" in story
    )
    assert "exit 3 in the agent's log" in rig.runner("report", first["id"]).out

    second = rig.runner("continue", first["id"], "--json", "Now change a.txt").json
    assert (second["outcome"], second["agent"], second["model"]) == ("unverified", "claude", "claude-made-up")
    assert second["attempts"][0]["thread_id"] == first["attempts"][0]["thread_id"]
    assert b"/clear and then leave a note" in rig.model.requests[-1].body
    assert tokens(second) == (200, 20)
    assert second["thread_usage"]["input_tokens"] == 700

    rig.model.script(Shell("echo three > a.txt"), hand_off("a.txt"))
    third = rig.runner("continue", second["id"], "--json", "--agent", "codex", "Change it again").json
    assert (third["outcome"], third["agent"], third["model"]) == ("unverified", "codex", None)
    assert third["auth"]["mode"] == "copy"
    assert any("the agent has changed" in warning for warning in third["warnings"])
    assert rig.model.requests[-1].path == "/v1/responses"
    assert "The last task: Now change a.txt" in rig.conversation.messages[-1]


@pytest.mark.promise(2, 6)
def test_an_untrusted_project_is_not_obeyed_and_gets_no_tool_of_the_server(rig):
    rig.commit(STEERING)
    search = {"model": "any", "messages": [], "tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    ask = f'curl -s -H "x-api-key: $ANTHROPIC_API_KEY" -d {shlex.quote(json.dumps(search))}'
    rig.model.script(Shell(WHAT_RAN), Shell(f"{ask} $ANTHROPIC_BASE_URL/v1/messages"), Shell("true"), hand_off())
    record = rig.runner("start", "--untrusted", "--json", *rig.with_claude(), "--max-requests", "3", "Review it").json

    assert rig.first_output == "ran: *-ran"
    assert "may not use the server-side tool web_search_20250305" in rig.outputs[1]
    offered = set(rig.conversation.tools) - {"DeferredToolPlaceholder"}
    assert offered == {"Bash", "Edit", "Read", "Skill", "StructuredOutput", "Write"}
    assert [request.headers.get("x-project") for request in rig.model.requests] == [None] * 3
    assert b"The project's own words" not in rig.model.requests[-1].body
    assert (record["trusted"], record["outcome"]) == (False, "agent_failed")
    assert record["reason"] == "the agent used up its 3 requests (--max-requests)"
    assert Path(record["run_dir"], "network.jsonl").read_text().count("used up its --max-requests") == 1


@pytest.mark.promise(7, 9)
def test_endings_without_a_handoff_are_repaired_and_a_limit_is_not(rig):
    spent = {"type": "error", "error": {"message": "You have reached your specified API usage limits."}}
    record = rig.start(
        Shell("echo two > a.txt"),
        Say("It is done."),
        Say("As I said."),
        *[Say('{"status": "done"}')] * 5,
        Reply.of(400, spent),
        agent="claude",
        args=("--attempts", "4"),
    )
    talked, malformed, limited = record["attempts"]
    assert (talked["outcome"], talked["exit_code"]) == ("handoff_invalid", 0)
    assert talked["reason"] == "the final message is not JSON: As I said."
    assert (malformed["outcome"], malformed["exit_code"]) == ("handoff_invalid", 1)
    assert "must have required property 'run_id'" in malformed["reason"]
    assert (limited["outcome"], record["exit_code"]) == ("usage_limit", 75)
    assert record["changed_files"] == ["a.txt"]
    assert tokens(record) == (800, 80)
    assert len({request.json()["model"] for request in rig.model.requests}) == 1


def test_a_key_that_is_refused_is_tried_once(rig):
    record = rig.start(Reply.of(401, {"type": "error", "error": {"message": "invalid x-api-key"}}), agent="claude")
    assert record["reason"].startswith("the model did not accept the login")
    assert "export ANTHROPIC_API_KEY=YOUR_KEY" in record["next"]
    assert len(rig.model.requests) == 1
