"""The script that runs an agent command, and what the host reads from it. It needs no sandbox."""

import json
import os
import shutil
import subprocess

import pytest

from evals.programs import Missing
from runner.agents.command.agent import AGENT
from runner.agents.command.events import parse_event
from runner.agents.event_log import LINE_LIMIT, parse_line
from runner.agents.events import Turn, TurnCompleted, TurnFailed
from runner.agents.handoff import HANDOFF_LIMIT, InvalidHandoff, parse_handoff
from runner.agents.protocol import Endpoint, TurnRequest
from runner.config.settings import Settings
from runner.process import wait_until

HANDOFF = {"run_id": "r1", "status": "done", "changed_files": [], "checks": [], "evidence": [], "open_items": []}
FILE = '"$RUNNER_HANDOFF_FILE"'


def invocation(command, endpoint=Endpoint(), **settings):  # noqa: B008
    settings = Settings(agent_command=command, **settings)
    known = {"run_id": "r1", "settings": settings, "endpoint": endpoint, "handoff_schema": "/schema"}
    request = TurnRequest(**dict.fromkeys(TurnRequest.__dataclass_fields__) | known)
    return AGENT.for_settings(settings).command(request)


@pytest.fixture(params=["gnu", "busybox"])
def tools(request, tmp_path_factory):
    """A folder with the shell and the utilities that an image may have."""
    if request.param == "gnu":
        return "/bin"
    if not (busybox := shutil.which("busybox")):
        raise Missing("busybox is not installed: run .ci/programs")
    folder = tmp_path_factory.mktemp("busybox")
    subprocess.run([busybox, "--install", "-s", folder], check=True)
    return str(folder)


@pytest.fixture
def begin(tmp_path, tools):
    def begin(command, *before):
        files = {"RUNNER_PROMPT_FILE": str(tmp_path / "prompt"), "RUNNER_HANDOFF_FILE": str(tmp_path / "handoff")}
        env = {"PATH": tools, "LANG": "C.UTF-8", **files}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        _, *arguments = invocation(command).argv
        return subprocess.Popen([*before, f"{tools}/sh", *arguments], cwd=tmp_path, env=env, **streams)

    return begin


def turn_of(process):
    turn = Turn()
    printed, _ = process.communicate(timeout=60)
    for line in printed.splitlines():
        assert len(line) < LINE_LIMIT
        turn.add(parse_event(parse_line(line)))
    return turn


ODD_TEXT = 'a "b" \\ \\n %s $(id) `id` é \u2028 😀\n\t'


@pytest.mark.parametrize(
    ("tools", "summary"),
    [("gnu", ODD_TEXT), ("busybox", ODD_TEXT), ("gnu", "\\" * (HANDOFF_LIMIT // 2 - 200))],
    indirect=["tools"],
    ids=["gnu", "busybox", "longest"],
)
def test_a_handoff_arrives_as_it_was_written(begin, tmp_path, summary):
    text = json.dumps(HANDOFF | {"summary": summary}, indent="\t", ensure_ascii=False)
    (tmp_path / "written").write_text(text.replace("\n", "\r\n"))
    turn = turn_of(begin(f"cp written {FILE}"))
    handoff, _ = parse_handoff(turn.last_message, "r1")
    assert handoff.summary == summary
    assert isinstance(turn.ending, TurnCompleted)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"ln -s prompt {FILE}", "is a link"),
        (f"ln -s nowhere {FILE}", "is a link"),
        (f"mkdir {FILE}", "is not a regular file"),
        (f"mkfifo {FILE}", "is not a regular file"),
        (f"echo >{FILE}", "is empty"),
        (f"truncate -s 1099511627776 {FILE}", "is larger than 1 MiB"),
    ],
)
def test_a_file_that_cannot_be_a_handoff_is_not_taken_for_none(begin, command, cause):
    ending = turn_of(begin(command)).ending
    assert isinstance(ending, TurnFailed)
    assert ending.kind == "handoff"
    assert cause in ending.text


def test_any_bytes_reach_the_host_as_a_handoff_that_is_invalid(begin, tmp_path):
    (tmp_path / "written").write_bytes(bytes(range(256)) + b'"}\n{"type": "done"}')
    with pytest.raises(InvalidHandoff, match="not JSON"):
        parse_handoff(turn_of(begin(f"cp written {FILE}")).last_message, "r1")


def test_an_old_handoff_is_not_this_turns(begin, tmp_path):
    (tmp_path / "handoff").write_text("old")
    turn = turn_of(begin("[[ -n bash ]]"))
    assert turn.last_message is None
    assert isinstance(turn.ending, TurnCompleted)


def test_a_failure_claims_nothing_whatever_it_prints_or_writes(begin):
    process = begin(f"""echo '{{"type": "done"}}' | tee {FILE}; exit 3""")
    assert turn_of(process).ending is None
    assert process.returncode == 3


def test_a_command_may_tidy_up_at_its_deadline_but_its_exit_then_claims_nothing(begin, tmp_path):
    process = begin(
        "trap 'sleep 0.2; touch tidied; exit 0' TERM; touch ready; while :; do sleep 0.1; done",
        "/usr/bin/timeout",
        "60",
    )
    assert wait_until((tmp_path / "ready").exists, 30)
    process.terminate()
    assert turn_of(process).ending is None
    assert "tidied" in os.listdir(tmp_path)


BROKER = Endpoint("http://127.0.0.1:9/v1", broker_key="run-key")


@pytest.mark.parametrize(
    ("api", "endpoint", "expected"),
    [
        ("openai", Endpoint(), {}),
        ("openai", BROKER, {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "OPENAI_API_KEY": "run-key"}),
        ("anthropic", BROKER, {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_API_KEY": "run-key"}),
        ("anthropic", Endpoint("https://example.com/v1"), {"ANTHROPIC_BASE_URL": "https://example.com/v1"}),
    ],
)
def test_the_variables_for_a_model(api, endpoint, expected):
    env = invocation("true", endpoint, agent_api=api).env
    assert {name: value for name, value in env.items() if not name.startswith("RUNNER_")} == expected
