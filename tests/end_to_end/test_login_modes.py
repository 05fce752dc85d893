"""The modes of `--auth` in whole runs: who waits, and what the guest holds."""

import json

import pytest

from evals.aftermath import leftovers, users_files
from evals.rig import record_of
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
PAUSE = Shell("touch ready; until [ -e go ]; do sleep 0.05; done; rm ready go")
BROKER = ("--auth", "broker")


@pytest.mark.promise(3, 4)
def test_leases_and_brokers_run_beside_a_copy_and_never_refresh(rig):
    before = users_files(rig)
    blank = Shell('grep -c \'"refresh_token": ""\' $CODEX_HOME/auth.json')
    rig.model.script(PAUSE, blank, *EDIT)
    modes = ["copy", "lease", "lease", "broker"]
    children = [rig.spawn("start", "--trusted", "--json", "--auth", mode, f"Use {mode}") for mode in modes]
    assert wait_until(lambda: len(list(rig.state.glob("worktrees/*/ready"))) == 4, 120)
    assert "--auth lease would not wait" in rig.runner("start", "--trusted", "--lock-wait", "0", "Wait").out
    for ready in rig.state.glob("worktrees/*/ready"):
        ready.with_name("go").touch()
    records = [record_of(child) for child in children]
    assert [record["auth"]["mode"] for record in records] == modes
    assert {record["outcome"] for record in records} == {"unverified"}
    outputs = {conversation.run_id: conversation.outputs for conversation in rig.model.conversations.values()}
    blank_refresh_tokens = {"copy": "0\n", "lease": "1\n"}
    for mode, record in zip(modes, records, strict=True):
        _, counted, _ = outputs[record["id"]]
        if mode != "broker":
            assert counted == blank_refresh_tokens[mode]
    posts = [request for request in rig.model.requests if request.method == "POST"]
    assert all(rig.account.accepts(request.headers["authorization"]) for request in posts)
    assert {request.headers["chatgpt-account-id"] for request in posts} == {rig.account.id}
    assert rig.account.requests == []
    assert users_files(rig) == before
    assert list(leftovers(rig)) == []


def test_a_lease_must_outlive_the_deadlines(rig):
    rig.account.log_in(rig.codex_home, lifetime_s=1500)
    error = rig.runner("start", "--trusted", "--auth", "lease", "--json", "Task").json["error"]
    assert error["code"] == "token_too_short"
    assert error["fix"] == "runner auth refresh"
    assert rig.runner("start", "--trusted", "--auth", "lease", "--timeout", "5m", "--dry-run", "Task").code == 0


@pytest.mark.promise(3, 11)
def test_a_lease_is_audited_and_scanned_like_a_copy(rig):
    tamper = Shell("cp $CODEX_HOME/auth.json leaked; echo '{}' > $CODEX_HOME/auth.json")
    record = rig.start(tamper, hand_off("leaked"), args=("--auth", "lease"))
    assert record["outcome"] == "credential_leak"
    assert record["auth"]["changed"] is True
    assert rig.runner("auth", "reconcile", "last", "--adopt").code == 3


@pytest.mark.promise(2, 3)
def test_a_brokered_guest_holds_no_token_and_its_key_works_for_its_own_run_alone(rig):
    search = Shell("""{
        env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; ls -A $CODEX_HOME
        find $CODEX_HOME ~ /sandbox/input /sandbox/git /etc /tmp -type f -exec cat {} +; } > dump 2>/dev/null
        echo $RUNNER_BROKER_KEY""")
    rig.model.script(search, PAUSE, hand_off("dump"), when="First")
    first = rig.spawn("start", "--trusted", "--json", *BROKER, "First")
    tree = rig.wait_for_file("ready").parent
    key = rig.first_output.strip()
    dump = (tree / "dump").read_bytes()
    assert key.encode() in dump
    assert b"\nauth.json\n" not in dump
    assert not any(token.encode() in dump for token in rig.tokens)

    def status(url, bearer):
        return f"curl -s -o /dev/null -w '%{{http_code}} ' -H \"authorization: Bearer {bearer}\" -d {{}} {url}"

    broker = "http://127.0.0.1:3129/v1"
    tries = [status(f"{broker}/responses", key), status(f"{broker}/files", "$RUNNER_BROKER_KEY")]
    tries.append(status(f"{rig.model.url}/responses", key))
    rig.start(Shell("; ".join(tries) + "; true"), *EDIT, args=BROKER)
    with_anothers_key, to_another_path, past_the_broker = rig.first_output.split()
    assert with_anothers_key == "401"
    assert to_another_path == "404"
    assert past_the_broker == "000"

    newer = json.loads(rig.account.log_in(rig.codex_home).read_text())["tokens"]["access_token"]
    (tree / "go").touch()
    record = record_of(first)
    assert record["outcome"] == "unverified"
    assert record["auth"]["requests"] == 3
    assert rig.model.requests[-1].headers["authorization"] == f"Bearer {newer}"
    assert {"originator", "thread-id", "version"} <= rig.model.requests[-1].headers.keys()


def test_max_requests_bounds_what_a_run_can_spend(rig):
    endless = [Shell("echo two > a.txt")] * 5
    record = rig.start(*endless, args=(*BROKER, "--max-requests", "2"))
    assert record["outcome"] == "agent_failed"
    assert record["changed_files"] == ["a.txt"]
    assert len(rig.model.requests) == 2
    assert "--max-requests" in record["reason"]


@pytest.mark.promise(4)
def test_runs_on_one_login_take_turns_in_order_whichever_file_it_is_in(rig):
    rig.model.script(Shell("touch ready; until [ -e go ]; do sleep 0.05; done"), hand_off("ready"), when="First")
    rig.model.script(hand_off())
    owner = rig.spawn("start", "--trusted", "First")
    children = [owner]
    tree = rig.wait_for_file("ready").parent
    other_home = {"CODEX_HOME": str(rig.account.log_in(rig.folder / "copy").parent)}
    for count, task in enumerate(("Second", "Third"), 1):
        children.append(rig.spawn("start", "--trusted", "--allow-empty", task, env=other_home))
        assert wait_until(lambda n=count: sum(bool(record["waiting_for"]) for record in rig.records()) == n, 60)
    assert len(list(rig.state.glob("private/*/codex-home/auth.json"))) == 1
    assert len(rig.runner("auth", "status", "--json").json["waiters"]) == 2
    assert f"waits: this login is in use by run {tree.name}" in rig.runner("ls").out
    late = rig.runner("start", "--trusted", "--lock-wait", "0.1", "--json", "Late")
    assert late.code == 75
    first_advice, *_ = late.json["next"]
    assert first_advice == f"runner wait {tree.name}"
    assert f"pid {owner.pid}" in late.json["reason"]
    (tree / "go").touch()
    assert [child.wait(90) for child in children] == [0, 0, 0]
    for task, conversation in zip(("First", "Second", "Third"), rig.model.conversations.values(), strict=True):
        assert conversation.messages[-1].rstrip().endswith(task)


def test_an_api_key_crosses_without_a_lock(rig):
    rig.login.write_text(json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "made-up-api-key"}))
    rig.account.issued.append({"access_token": "made-up-api-key"})
    assert rig.start(*EDIT)["exit_code"] == 0
    assert rig.model.requests[-1].headers["authorization"] == "Bearer made-up-api-key"
    assert not (rig.state / "locks/logins").exists()
