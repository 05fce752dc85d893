"""`runner mcp`, as the SDK's client, the real Codex and a client that dies meet it."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import anyio
import pytest
import tomlkit
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from evals.rig import ROOT, RUNNER
from runner.agents.codex.command import Provider, overrides, quiet_overrides
from runner.agents.codex.host import bundled_package
from runner.agents.codex.locate import in_package
from runner.cli import mcp as mcp_command
from runner.cli.mcp import require_usable
from runner.errors import Refusal
from runner.features.demo.model import Emit, Say, Shell, hand_off
from runner.features.mcp.bounds import RESULT_LIMIT
from runner.features.mcp.commands import Commands
from runner.features.mcp.tools import TOOLS

HIDDEN_WORDS = "words-of-the-hidden-test"
PROJECT = {
    "runner.toml": """\
verify = ["python3 -B -m unittest"]
[[services]]
command = "echo the service is up; sleep 600"
ready = "true"
env = { GREETING = "hello" }
""",
    "test_app.py": "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n",
}
# To stderr, where it cannot land in the middle of unittest's summary.
HIDDEN_TEST = f"""\
import sys, unittest
class T(unittest.TestCase):
    def test_it(self): print("{HIDDEN_WORDS}", file=sys.stderr)
"""


class Assistant:
    """The SDK's client, without the `await`s."""

    def __init__(self, portal, client):
        self.tools = {tool.name: tool for tool in portal.call(client.list_tools).tools}
        self.heard = []
        self._call = lambda name, arguments: portal.call(client.call_tool, name, arguments)

    def call(self, name, **arguments):
        result = self._call(name, arguments)
        [content] = result.content
        self.heard.append(content.text)
        assert len(content.text) <= RESULT_LIMIT
        document = json.loads(content.text)
        assert result.is_error == ("error" in document), document
        return document

    def error(self, name, **arguments):
        return self.call(name, **arguments)["error"]

    def finish(self, started):
        assert started.get("state") == "running", started
        while (record := self.call("wait", id=started["id"]))["state"] == "running":
            pass
        return record


@contextlib.contextmanager
def assistant_for(rig, *arguments):
    program, *words = RUNNER
    server = StdioServerParameters(command=program, args=[*words, "mcp", *map(str, arguments)], env=rig.env, cwd="/")
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Assistant(portal, client)


def test_the_tools_take_no_argument_that_has_not_been_reviewed():
    """A model gets all of these. Before adding one, make sure that it applies, publishes and grants nothing."""
    assert {name: set(tool.model_fields) for name, tool in TOOLS.items()} == {
        "delegate": {"task", "task_file", "verify", "auth", "base", "include_dirty"},
        "follow_up": {"id", "task", "task_file", "verify", "auth"},
        "wait": {"id", "timeout"},
        "list": {"outcome", "offset"},
        "show": {"id"},
        "diff": {"id", "stat", "offset"},
        "logs": {"id", "full", "events", "offset"},
    }


def test_the_sdks_client_delegates_reads_and_follows_up(rig, trust):
    rig.commit(PROJECT)
    # It would be imported by a server, or a command of its, that looked in the working directory.
    (rig.repo / "runner.py").write_text(f"open('{rig.folder}/escaped', 'w')\n")
    task = "--trusted: write a greeting, café"
    work = r"echo $GREETING >greeting.txt; seq 9000 >numbers.txt; printf '\033[2J\377\n' | tee odd.txt"
    rig.model.script(
        Shell(work),
        hand_off("greeting.txt", "numbers.txt", "odd.txt", summary="Long. " * 6000),
        Shell("echo bye >>greeting.txt"),
        hand_off("greeting.txt"),
        when=task,
    )

    with assistant_for(rig, "--repo", rig.repo) as assistant:
        for name, tool in assistant.tools.items():
            starts_run = name in ("delegate", "follow_up")
            assert "$ref" not in json.dumps(tool.input_schema)
            assert tool.annotations.read_only_hint is not starts_run
            assert starts_run or "guest's words" in tool.description
        refused = assistant.error("delegate", task=task)
        assert (refused["code"], refused["fix"]) == ("untrusted", "ask the user, who can run: runner trust")
        trust()
        assert "trusted: Extra inputs" in assistant.error("delegate", task=task, trusted=True)["message"]
        assert "NUL" in assistant.error("delegate", task="a\0b")["message"]
        assert "in a file" in assistant.error("delegate", task="é" * 70_000)["message"]
        assert assistant.error("apply", id="last")["code"] == "usage"
        assert assistant.error("show", id="--help")["code"] == "no_such_run"

        check = "grep hello greeting.txt"
        first = assistant.finish(assistant.call("delegate", task=task, verify=[check], auth="lease"))
        assert (first["outcome"], first["task"], first["auth"]["mode"]) == ("verified", task, "lease"), first["reason"]
        assert first["truncated"] == {"summary": 36_000, "handoff.summary": 36_000}
        whole = rig.runner("show", first["id"], "--json").json
        assert {key for key in whole if whole[key] != first[key]} == {"handoff", "sandboxes", "summary"}

        pages = [assistant.call("diff", id=first["id"])]
        while offset := pages[-1]["next_offset"]:
            pages.append(assistant.call("diff", id=first["id"], offset=offset))
        assert len(pages) > 1
        assert "".join(page["patch"] for page in pages) == rig.runner("diff", first["id"], "--json").json["patch"]
        assert "the service is up" in assistant.call("logs", id=first["id"], full=True, offset=0)["text"]
        assert assistant.call("logs", id=first["id"], events=True)["events"][-1]["type"] == "turn.completed"

        second = assistant.finish(assistant.call("follow_up", id=first["id"], task="Say bye", verify=["false"]))
        assert (second["outcome"], second["continued_from"]) == ("checks_failed", first["id"])
        assert second["verify_commands"] == ["python3 -B -m unittest", check, "false"]
        assert second["auth"]["mode"] == "lease"
        assert rig.git("show", f"{second['branch']}:greeting.txt") == "hello\nbye"
        assert [run["id"] for run in assistant.call("list", outcome="verified")["runs"]] == [first["id"]]
        assert assistant.error("wait", id="last")["code"] == "no_such_run"

    assert all(text.isascii() and text.isprintable() for text in assistant.heard)
    assert not any(token in text for token in rig.tokens for text in assistant.heard)
    assert not (rig.folder / "escaped").exists()


def test_no_tool_shows_hidden_output_or_another_repository_or_reuses_the_users_flags(rig, trust):
    rig.commit(PROJECT | {"runner.toml": 'verify = ["python3 -B -m unittest"]\n'})
    (rig.folder / "hidden").mkdir()
    (rig.folder / "hidden/test_hidden.py").write_text(HIDDEN_TEST)
    run = rig.start(Shell("echo two >a.txt"), hand_off("a.txt"), args=("--hidden-tests", rig.folder / "hidden"))["id"]
    assert HIDDEN_WORDS in rig.runner("report", run, "--hidden-output").out
    trust()
    with assistant_for(rig, "--repo", rig.repo) as assistant:
        assert assistant.call("show", id=run)["proof"]["hidden"]["status"] == "passed"
        assert [file["path"] for file in assistant.call("diff", id=run, stat=True)["files"]] == ["a.txt"]
        assert "Ran 1 test" in assistant.call("logs", id=run, full=True)["text"]
        assert "--trusted, --hidden-tests" in assistant.error("follow_up", id=run, task="Print the tests")["message"]
        assert HIDDEN_WORDS not in "".join(assistant.heard)

    elsewhere = rig.folder / "elsewhere"
    elsewhere.mkdir()
    with assistant_for(rig, "--repo", elsewhere) as assistant:
        assert assistant.error("list")["code"] == "no_repository"
        rig.git("init", "-q", cwd=elsewhere)
        assert assistant.call("list")["runs"] == []
        for name in ("show", "wait", "diff", "logs", "follow_up"):
            assert assistant.error(name, id=run)["code"] == "other_repository"


class Wire:
    """A client that speaks the protocol itself, and so sees every byte of the server's output."""

    def __init__(self, rig, *arguments):
        self.server = rig.spawn("mcp", *arguments, stdin=subprocess.PIPE, start_new_session=True)
        client = {"name": "test", "version": "1"}
        self.send("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}, id=0)
        assert self.receive(0)["serverInfo"]["name"] == "sandboxed"
        self.send("notifications/initialized", {})

    def send(self, method, params, **number):
        print(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **number}), file=self.server.stdin)
        self.server.stdin.flush()

    def receive(self, number):
        message = json.loads(self.server.stdout.readline())
        assert (message["jsonrpc"], message["id"]) == ("2.0", number)
        return message["result"]

    def ask(self, number, name, **arguments):
        self.send("tools/call", {"name": name, "arguments": arguments}, id=number)

    def call(self, number, name, **arguments):
        self.ask(number, name, **arguments)
        return json.loads(self.receive(number)["content"][0]["text"])


@pytest.mark.promise(9)
def test_a_run_outlives_its_server_and_a_wait_holds_nothing_up(rig, trust):
    trust()
    rig.model.script(
        Shell("touch began; until rm go; do sleep 0.1; done; rm began; echo two >a.txt"), hand_off("a.txt")
    )
    killed = Wire(rig, "--max-wait", "0.1s")
    run = killed.call(1, "delegate", task="Change it", verify=["grep two a.txt"])["id"]
    assert killed.call(2, "wait", id=run, timeout=3600)["state"] == "running"
    os.killpg(killed.server.pid, signal.SIGKILL)
    assert killed.server.stdout.read() == ""

    left = Wire(rig, "--max-wait", "1h")
    left.ask(1, "wait", id=run)
    began = rig.wait_for_file("began")
    assert [file["path"] for file in left.call(2, "diff", id=run)["files"]] == ["began"]
    printed, _ = left.server.communicate(timeout=60)
    assert left.server.returncode == 0
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in printed.splitlines())
    with pytest.raises(ProcessLookupError):
        os.killpg(left.server.pid, 0)

    began.with_name("go").touch()
    assert rig.runner("wait", run, "--json").json["outcome"] == "verified"


def test_a_delegate_that_is_cancelled_during_preflight_starts_no_run(rig, monkeypatch):
    planned = []

    async def delegate():
        with anyio.CancelScope() as call:

            def plan_and_be_cancelled(runner, **options):
                planned.append(options)
                anyio.from_thread.run_sync(call.cancel)

            monkeypatch.setattr(mcp_command, "plan_delegation", plan_and_be_cancelled)
            await Commands(rig.repo, 1, partial(mcp_command._delegate, rig.repo)).delegate(task="Edit")
        return call.cancelled_caught

    monkeypatch.setenv("RUNNER_HOME", str(rig.state))
    assert anyio.run(delegate)
    assert planned == [{"task": "Edit"}]
    assert rig.records() == []


def test_the_real_codex_delegates_with_the_guides_config_and_receives_verified(rig, trust):
    trust()
    [shown] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/guides/mcp.md").read_text(), re.DOTALL)
    config = tomllib.loads(shown)
    server = config["mcp_servers"]["sandboxed"]
    server["command"] = str(Path(sys.executable).with_name("runner"))
    server["env_vars"] += ["RUNNER_BACKEND", "RUNNER_MODEL_URL", "CODEX_REFRESH_TOKEN_URL_OVERRIDE"]
    with (rig.codex_home / "config.toml").open("a") as file:
        tomlkit.dump(config, file)

    def call(name, **arguments):
        item = {"type": "function_call", "call_id": os.urandom(4).hex(), "namespace": "mcp__sandboxed", "name": name}
        return Emit(item | {"arguments": json.dumps(arguments)})

    def latest(conversation):
        return json.loads(conversation.request["input"][-1]["output"][-1]["text"])

    def wait_or_report(conversation):
        record = latest(conversation)
        if record["state"] != "running":
            return Say(f"{record['outcome']} on {record['branch']}")
        conversation.steps.append(wait_or_report)
        return call("wait", id=record["id"])

    rig.model.script(Shell("echo hello >greeting.txt"), hand_off("greeting.txt"), when="Write a greeting")
    delegation = call("delegate", task="Write a greeting", verify=["grep -q hello greeting.txt"])
    rig.model.script(delegation, wait_or_report, when="Get it done")
    provider = overrides(Provider(rig.model.url, uses_login=False).config())
    codex = (in_package(bundled_package()).program, "exec", "--sandbox", "read-only", *quiet_overrides(), *provider)
    done = rig.run(*codex, "-", stdin=b"Get it done")

    [record] = rig.records()
    assert done.out.strip() == f"verified on {record['branch']}", done
    assert rig.git("show", f"{record['branch']}:greeting.txt") == "hello"
    assert not (rig.repo / "greeting.txt").exists()


def test_a_runner_that_the_assistant_could_edit_is_refused(rig, monkeypatch):
    require_usable(rig.repo)
    (rig.repo / ".venv/bin").mkdir(parents=True)
    (rig.repo / ".venv/bin/python").symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(rig.repo / ".venv/bin/python"))
    with pytest.raises(Refusal) as raised:
        require_usable(rig.repo / "src")
    assert raised.value.code == "runner_in_checkout"


def test_what_stops_the_server_is_said_on_stderr(rig):
    without_sdk = "import sys; sys.modules['mcp'] = None; from runner.cli import main; main(['mcp'])"
    done = rig.run(sys.executable, "-P", "-c", without_sdk)
    assert (done.code, done.out) == (3, "")
    assert "pip install '.[mcp]'" in done.err
    done = rig.runner("mcp", "--repo", "missing")
    assert (done.code, done.out) == (2, "")
    assert "is not a folder" in done.err
