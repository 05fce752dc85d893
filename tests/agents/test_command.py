"""`--agent-command`, with plain scripts."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from evals.aftermath import leftovers
from evals.rig import ANTHROPIC_KEY, OPENAI_KEY
from runner.api import Runner
from runner.errors import Refusal
from runner.features.batch.launch import BatchRequest, Launch
from runner.features.batch.progress import Options
from runner.features.batch.tasks import Entry
from runner.features.mcp.tools import TOOLS
from runner.features.webhook.messages import TaskRequest
from runner.preflight.planner import examine
from runner.preflight.request import Request
from runner.store.home import Home
from runner.store.journal import Journal

KEYS = {"OPENAI_API_KEY": OPENAI_KEY, "ANTHROPIC_API_KEY": ANTHROPIC_KEY}


def run(rig, command, *args, task="Say two", **options):
    return rig.start(args=("--agent-command", command, *args), task=task, **options)


def evidence(record, name):
    return Path(record["run_dir"], name).read_text()


@pytest.mark.promise(2, 7)
def test_a_codemod_is_verified_without_a_handoff_and_can_be_continued(rig):
    rig.login.unlink()
    codemod = 'cmp - "$RUNNER_PROMPT_FILE" && env && seq 1000 1040 && expr 2000 + 1 >&2 && sed -i s/one/two/ a.txt'
    command = f'sleep 600 & {codemod} && cat "$RUNNER_PROMPT_FILE"'  # what it leaves running holds its output open
    record = run(rig, command, "--verify", "grep two a.txt", env=KEYS)
    assert record["outcome"] == "verified"
    assert record["handoff"] is None
    assert record["warnings"] == []
    assert record["auth"]["mode"] == "none"
    assert record["network"]["allowed"] == []
    assert record["branch"].startswith("runner/say-two-")
    assert rig.git("log", "-1", "--format=%s", record["branch"]) == "Say two"
    printed = evidence(record, "command.log")
    assert printed.endswith(evidence(record, "prompt.md"))
    assert "_API_KEY" not in printed
    assert "_BASE_URL" not in printed
    assert {"1020", "2001"} <= set(rig.runner("logs", "last").out.split())
    report = rig.runner("report", "last").out
    assert "no valid handoff" not in report
    assert "Tokens" not in report

    again = rig.runner("continue", "last", "--json", "Say it again").json
    assert again["outcome"] == "no_change"
    assert again["warnings"] == []
    assert "The last task: Say two\n\n# Task\nSay it again" in evidence(again, "command.log")
    assert list(leftovers(rig)) == []


REPAIRED = """
hand_off() {
    printf '{"run_id": "%s", "status": "done", "title": "Write two", "summary": "%s", "changed_files": ["%s"],
        "checks": [{"command": "make lint", "exit_code": 0}], "evidence": [], "open_items": []}' \\
        "$RUNNER_RUN_ID" "$1" "$2" >"$RUNNER_HANDOFF_FILE"
}
case $(cat) in
*"unchanged: src/app.py"*) hand_off "It is right, says $MY_TOKEN." a.txt ;;
*"file is a link"*) hand_off "I wrote two." src/app.py ;;
*) echo two >a.txt; ln -s /etc/passwd "$RUNNER_HANDOFF_FILE" ;;
esac
"""


@pytest.mark.promise(7, 8)
def test_a_bad_handoff_file_is_repaired_by_a_command_that_is_told_the_whole_story(rig):
    record = run(rig, REPAIRED, "--attempts", "3", "--env", "MY_TOKEN", env={"MY_TOKEN": "made-up-token-value"})
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["handoff_invalid"] * 2 + ["unverified"]
    assert record["title"] == "Write two"
    assert record["summary"] == "It is right, says [REDACTED]."
    assert "[REDACTED]" in evidence(record, "attempt-3-events.jsonl")
    assert record["warnings"] == []
    assert "I wrote two.\n\n# Task\nSay two\n\n# What to mend" in evidence(record, "attempt-3-prompt.md")
    assert "not in the agent's log" not in rig.runner("report", "last").out


def test_a_program_outside_the_sandbox_fails_with_the_flag_that_grants_it(rig):
    program = rig.folder / "codemod"
    program.write_text("#!/bin/sh\n")
    program.chmod(0o755)
    record = run(rig, f"echo kept > a.txt; {program}", "--attempts", "2")
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["agent_failed"]
    assert "exited with 127" in record["reason"]
    assert record["reason"].endswith(f"add --ro {program}")
    assert rig.git("show", f"{record['branch']}:a.txt") == "kept"


@pytest.mark.promise(7)
def test_a_line_forged_for_the_wrapper_does_not_stand_in_for_the_exit_code(rig):
    forge = """for pipe in /proc/$PPID/fd/1*; do [ -p $pipe ] && echo '{"type": "done"}' >$pipe; done"""
    record = run(rig, f"echo two >a.txt; {forge}; sleep 4; exit 3")
    assert record["outcome"] == "agent_failed"
    assert record["reason"] == "the agent command exited with 3 after its turn"


@pytest.mark.promise(5)
def test_output_holds_off_the_idle_deadline_and_silence_does_not(rig):
    command = "while ((SECONDS < 5)); do printf .; sleep 0.1; done; touch talked; sleep 600"
    record = run(rig, command, "--idle-timeout", "3")
    assert record["reason"].startswith("idle deadline")
    assert record["changed_files"] == ["talked"]


@pytest.mark.promise(3)
def test_an_untrusted_command_speaks_to_the_broker_with_the_runs_key_and_only_in_its_own_api(rig):
    ask = """
    ask() { curl -so /dev/null -w '%{http_code} ' -H "x-api-key: $ANTHROPIC_API_KEY" -d "$2" $ANTHROPIC_BASE_URL$1; }
    ask /v1/messages '{"model": "m", "messages": []}'
    ask /v1/messages '{"model": "m", "messages": [], "tools": [{"type": "web_search_20250305", "name": "web_search"}]}'
    ask /v1/chat/completions '{"model": "m", "messages": []}'
    """
    model = ("--auth", "broker", "--agent-api", "anthropic", "--model-url", rig.model.anthropic_url)
    record = rig.runner("start", "--untrusted", "--json", "--agent-command", ask, *model, "Ask", env=KEYS).json
    allowed, *refused = evidence(record, "command.log").split()
    assert allowed == "200"
    assert [status[0] for status in refused] == ["4", "4"]
    [request] = rig.model.requests
    assert request.headers["x-api-key"] == ANTHROPIC_KEY


def test_nothing_of_codexs_applies_to_a_command(rig, monkeypatch):
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    rig.state.mkdir()
    (rig.state / "config.toml").write_text("model = 'for-codex'\nauth = 'lease'")

    def plan(**flags):
        request = Request("Task", rig.repo, {"agent_command": "true", **flags}, trusted=True)
        return examine(request, Home.at(rig.state), may_install=False).plan()

    settings = plan().settings
    assert settings.auth == "none"
    assert settings.model is None
    assert settings.model_url is None
    with pytest.raises(Refusal, match="OPENAI_API_KEY is not set"):
        plan(auth="broker")


def test_only_the_user_can_give_a_command(rig):
    def settings():
        return rig.runner("start", "--dry-run", "--json", "--auth", "none", "Task").json["settings"]

    rig.commit({"runner.toml": "agent_command = 'true'"})
    untrusted = settings()
    assert untrusted["agent"] == "codex"
    assert not untrusted.get("agent_command")
    rig.runner("trust")
    assert settings()["agent_command"] == "true"
    typed = rig.runner("start", "--json", "--agent-command", "echo two >a.txt", "Task").json
    refusal = rig.runner("delegate", "--json", "--continue", typed["id"], "More").json["error"]
    assert "was given --agent-command" in refusal["message"]
    rig.commit({"runner.toml": "agent_command = 'false'"})
    assert rig.runner("delegate", "--json", "Task").json["error"]["code"] == "trust_lapsed"

    assert "No such option" in rig.runner("delegate", "--agent-command", "true", "Task").err
    for message in (TaskRequest, Entry, *TOOLS.values()):
        with pytest.raises(ValidationError) as refused:
            message.model_validate_json(json.dumps({"task": "Task", "agent_command": "true"}))
        assert ("extra_forbidden", ("agent_command",)) in [(e["type"], e["loc"]) for e in refused.value.errors()]


@pytest.mark.promise(3)
def test_a_follow_up_keeps_a_typed_endpoint_together_with_its_api(rig, monkeypatch):
    """Or another provider's key, and the code, would go to OpenAI."""
    for name, value in (rig.env | KEYS).items():
        monkeypatch.setenv(name, value)
    typed = {"agent_command": "true", "auth": "broker", "model_url": "https://models.example.com/v1"}
    plan = examine(Request("Task", rig.repo, typed, trusted=True), Home.at(rig.state), may_install=False).plan()
    assert plan.saved_flags.again({"agent_api": "openai"}, trusted=True) == typed | {"agent_api": "openai"}

    (rig.repo / "runner.toml").write_text('agent_api = "anthropic"\n')
    later = Request("More", rig.repo, plan.saved_flags.again({}, trusted=True), trusted=True)
    assert examine(later, Home.at(rig.state), may_install=False).settings.agent_api == "openai"


@pytest.mark.promise(3)
def test_a_resumed_batch_keeps_a_typed_endpoint_together_with_its_agent_and_api(rig, monkeypatch):
    for name, value in (rig.env | KEYS).items():
        monkeypatch.setenv(name, value)
    config = rig.repo / "runner.toml"
    command = 'agent_command = "true"\n'
    config.write_text(command)
    file = rig.folder / "tasks.jsonl"
    file.write_text('{"task": "First"}\n')
    rig.runner("batch", file, "--trusted", "--auth", "broker", "--model-url", rig.model.url, env=KEYS)
    file.write_text('{"task": "First"}\n{"task": "Second"}\n')

    def resumed(**flags):
        request = BatchRequest(file, Options(flags=flags), trusted=True, resume=True, dry_run=True)
        [plan] = Launch(Runner(rig.repo), request, None).plans.values()
        return plan.agent, plan.settings.agent_api, plan.settings.model_url

    config.write_text(f'{command}agent_api = "anthropic"\n')
    assert resumed() == ("command", "openai", rig.model.url)
    assert resumed(agent_api="anthropic") == ("command", "anthropic", None)
    assert resumed(model_url=rig.model.anthropic_url) == ("command", "anthropic", rig.model.anthropic_url)

    config.write_text(f'{command}agent_api = "anthropic"\nagent = "codex"\n')
    [evidence] = (rig.state / "runs").iterdir()
    evidence.rename(rig.folder / "evidence")  # as after `clean --evidence`
    assert resumed() == ("command", "openai", rig.model.url)

    (rig.folder / "evidence").rename(evidence)
    [path] = rig.state.glob("batches/*/journal.jsonl")
    stored = Journal.read(path).written
    path.unlink()
    as_earlier = {key: value for key, value in stored["record"].items() if key not in ("agent", "agent_api")}
    Journal(path).append("options", {"record": as_earlier, "ledger": stored["ledger"]})
    assert resumed() == ("command", "openai", rig.model.url)
