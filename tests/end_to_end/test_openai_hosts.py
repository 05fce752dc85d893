"""The default path, with no `--model-url`: the real Codex against a stand-in for OpenAI's hosts."""

import json
import re

import pytest

from evals.openai_hosts import code, openai_hosts, shell, tool
from runner.features.demo.loopback import Reply
from runner.features.demo.model import Pause, Say, hand_off

FIX = (shell("echo two > a.txt"), hand_off("a.txt"))
CHECK = ("--verify", "grep -q two a.txt", "--no-proof")


@pytest.fixture
def hosts(rig):
    with openai_hosts(rig) as started:
        yield started


def log_in_to(rig, plan):
    rig.account.claims = {"chatgpt_plan_type": plan}
    rig.account.log_in(rig.codex_home)


def routes(hosts):
    return {(call.host, call.transport) for call in hosts.model_calls}


@pytest.mark.parametrize(
    ("auth", "has_key", "websockets", "route"),
    [
        ("copy", False, True, ("chatgpt.com", "websocket")),
        ("lease", False, False, ("chatgpt.com", "zstd")),
        ("broker", False, True, ("chatgpt.com", "plain")),
        ("copy", True, True, ("api.openai.com", "websocket")),
        ("broker", True, True, ("api.openai.com", "plain")),
    ],
)
def test_each_login_mode_reaches_openai(rig, hosts, auth, has_key, websockets, route):
    if has_key:
        rig.account.log_in_with_key(rig.codex_home)
    hosts.takes_websockets = websockets
    record = rig.start(*FIX, args=("--auth", auth, *CHECK))
    assert record["outcome"] == "verified"
    assert record["warnings"] == []
    assert routes(hosts) == {route}
    assert all(rig.account.accepts(call.headers["authorization"]) for call in hosts.model_calls)
    assert record["network"]["allowed"] == ([] if auth == "broker" else [f"{route[0]}:443"])
    told = json.dumps(rig.conversation.request["input"])
    assert "Network access is enabled" not in told
    assert "codex-home/skills" not in told


def test_with_no_login_nothing_of_it_is_sent(rig, hosts):
    record = rig.start(*FIX, args=("--auth", "none"))
    assert any("no model that it may use" in warning for warning in record["warnings"])
    assert {call.headers.get("authorization") for call in hosts.model_calls} == {None}


@pytest.mark.parametrize("auth", ["copy", "broker"])
def test_traffic_with_the_model_keeps_a_silent_agent_alive(rig, hosts, auth):
    hosts.streams_reasoning = True
    # Codex prints nothing while the model reasons or polls, and the pause alone outlasts the idle deadline.
    record = rig.start(code("text('polling')"), Pause(6), *FIX, args=("--auth", auth, "--idle-timeout", "5s"))
    assert record["outcome"] == "unverified"


def test_traffic_with_another_host_does_not(rig, hosts):
    chatter = "while sleep 0.2; do curl -s https://api.openai.com/v1/other; done"
    record = rig.start(shell(chatter), args=("--allow-host", "api.openai.com", "--idle-timeout", "4s"))
    assert record["reason"].startswith("idle deadline")
    assert "/v1/other" in [call.path for call in hosts.calls]


def test_a_workspace_is_followed_to_its_region_and_a_warning_of_codex_is_shown(rig, hosts):
    log_in_to(rig, "enterprise")
    hosts.region = "us"
    hosts.requirements = 'allowed_approval_policies = ["on-request"]'
    record = rig.start(*FIX, args=("--auth", "lease", *CHECK))
    assert record["outcome"] == "verified"
    assert routes(hosts) == {("us.chatgpt.com", "websocket")}
    [warning] = record["warnings"]
    assert warning.startswith("Codex: Configured value for `approval_policy` is disallowed")


@pytest.mark.parametrize("approvals", ["", 'allowed_approval_policies = ["on-request"]'], ids=["exits", "reads"])
def test_a_policy_against_full_access_names_the_posture_that_works(rig, hosts, approvals):
    log_in_to(rig, "business")
    hosts.requirements = f'allowed_sandbox_modes = ["read-only", "workspace-write"]\n{approvals}'
    refused = rig.start(Pause(600), args=(*CHECK, "--attempts", "2"), task="Write two")
    assert refused["outcome"] == "agent_failed"
    assert refused["reason_code"] == "managed_policy"
    assert refused["reason"].endswith("use --posture workspace-write")

    rig.model.script(*FIX)
    record = rig.runner("continue", "last", "Go on", "--posture", "workspace-write", "--json").json
    assert record["outcome"] == "verified"
    assert "Write two" in rig.conversation.messages[-1]


def test_a_workspace_with_no_credits_is_at_its_usage_limit(rig, hosts):
    error = json.dumps({"error": {"type": "usage_limit_reached", "plan_type": "team"}}).encode()
    record = rig.start(Reply(429, error, {"x-codex-rate-limit-reached-type": "workspace_member_credits_depleted"}))
    assert record["outcome"] == "usage_limit"
    assert "out of credits" in record["reason"]


def test_the_users_own_endpoint_is_neither_ignored_nor_followed_unasked(rig, hosts):
    rig.account.log_in_with_key(rig.codex_home)
    (rig.codex_home / "config.toml").write_text('openai_base_url = "https://eu.api.openai.com/v1"\n')
    refused = rig.runner("start", "--trusted", "--json", "Task")
    assert refused.code == 3
    assert refused.json["error"]["code"] == "own_endpoint"
    assert hosts.calls == []

    options = refused.json["error"]["fix"].partition(",")[0].split()
    assert rig.start(*FIX, args=(*options, *CHECK))["outcome"] == "verified"
    assert {call.host for call in hosts.calls} == {"eu.api.openai.com"}


def test_a_follow_up_starts_a_new_thread_only_when_the_provider_changes(rig, hosts):
    def follow_up(name, *options):
        steps = [shell(f"touch {name}"), hand_off(name)]
        rig.conversation.steps += steps
        rig.model.script(*steps)
        record = rig.runner("continue", "last", f"Add {name}", "--json", *options).json
        assert record["outcome"] == "unverified"
        return record

    def thread(record):
        return record["attempts"][0]["thread_id"]

    first = rig.start(*FIX, task="Write two")
    assert thread(follow_up("b", "--auth", "lease")) == thread(first)
    brokered = follow_up("c", "--auth", "broker", "--web-search")
    assert thread(brokered) != thread(first)
    assert "Add b" in rig.conversation.messages[-1]
    assert [warning.partition(":")[0] for warning in brokered["warnings"]] == [
        "--web-search does nothing with --auth broker",
        "the way to the model has changed, so a new conversation starts from the earlier files and task",
    ]


def test_a_sub_agents_tokens_and_commands_are_counted_once(rig):
    rig.model.subagent_steps = (shell("touch b.txt"), shell("test -e b.txt"), Say("Made it"))
    first_attempt = (
        tool("collaboration", "spawn_agent", task_name="part", message="Make b.txt"),
        tool("collaboration", "wait_agent", timeout_ms=60_000),
        hand_off("b.txt", checks=[{"command": "test -e b.txt", "exit_code": 0}]),
    )
    repair = (shell("echo two > a.txt"), hand_off("a.txt", "b.txt"))
    # With no login, the agent's home lasts from one attempt to the next.
    record = rig.start(*first_attempt, *repair, args=(*CHECK, "--attempts", "2", "--auth", "none"))
    assert record["outcome"] == "verified"
    assert record["warnings"] == []
    assert [attempt["commands"] for attempt in record["attempts"]] == [2, 1]
    assert [attempt["subagent_usage"]["input_tokens"] for attempt in record["attempts"]] == [300, 0]
    assert record["usage"]["input_tokens"] == 100 * len(rig.model.requests)
    assert "$ touch b.txt" in rig.runner("logs", "last").out


def do_as_told(conversation):
    return shell(re.search(r"Run the shell command `(.*?)`", conversation.messages[-1])[1])


def test_doctor_live_proves_the_path_and_shares_no_secret(rig, hosts):
    rig.commit({"runner.toml": 'setup = ["false"]\nverify = ["false"]\nprotect = ["*"]\n'})
    rig.model.script(do_as_told, hand_off("live.txt"))
    done = rig.runner("doctor", "--live", "--trusted", env={"RUNNER_NOTIFY": f"{rig.model.url}/notify"})
    assert done.code == 0
    summary = done.out.partition("For a bug report")[2]
    assert re.search(r"outcome +verified", summary)
    assert re.search(r"login +ChatGPT, plan plus", summary)
    [record] = rig.records()
    for private in (*rig.tokens, rig.account.id, record["auth"]["lineage"], str(rig.folder), "demo@example.com"):
        assert private not in summary
    assert routes(hosts) == {("chatgpt.com", "websocket")}
    assert rig.model.requests == []
    assert list(rig.state.glob("worktrees/*")) == []


def test_doctor_live_reports_a_failed_run_without_the_token_that_the_server_quoted(rig, hosts):
    token = rig.account.issued[-1]["access_token"]
    rig.model.script(Reply.of(400, {"error": {"message": f"Bad token: {token}"}}))
    done = rig.runner("doctor", "--live", "--trusted", "--json", "--auth", "lease")
    assert done.code == 3
    assert done.json["error"]["code"] == "live_failed"
    assert done.json["live"]["outcome"] == "credential_leak"
    assert token not in done.out + done.err
