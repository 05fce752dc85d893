import base64
import io
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.agents.codex.credentials import CodexCredentials
from runner.agents.handoff import schema_for
from runner.credentials.secrets import Secrets
from runner.features.demo.account import MadeUpAccount
from runner.process import ProcessIdentity, spawn, supervise
from runner.sandbox.bubblewrap.cgroups import plan_groups
from runner.sandbox.bubblewrap.program import diagnose
from runner.sandbox.protocol import Limits
from runner.store.journal import Journal
from runner.store.logs import CappedLog
from runner.text import printable
from runner.workspace.risky_changes import flag_changes
from runner.workspace.snapshot import Change

TOKEN = b"made-up-refresh-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJ"


def knowing_the_token():
    secrets = Secrets()
    secrets.add([TOKEN.decode()])
    return secrets


@pytest.mark.promise(3)
@given(st.binary(max_size=200), st.binary(max_size=200), st.integers(1, 90))
def test_a_token_is_found_and_redacted_wherever_a_stream_is_cut(before, after, size):
    secrets = knowing_the_token()
    data = before + TOKEN + after
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert b"".join(secrets.redacted_live(chunks)) == before + b"[REDACTED]" + after
    for encoded in (base64.encodebytes(data), data.hex().encode()):
        assert secrets.found_in_stream(io.BytesIO(encoded))
    assert not secrets.found_in(before + after)


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_printable_text_holds_nothing_that_a_terminal_obeys(text):
    assert not set(printable(text)) & {*map(chr, [*range(9), *range(11, 32), *range(127, 160), 0x202E])}


def test_a_capped_log_keeps_both_ends_and_says_so(tmp_path):
    with CappedLog(tmp_path / "log", limit=100) as log:
        for number in range(200_000):
            log.write(b"line %d\n" % number)
    text = (tmp_path / "log").read_text()
    assert text.startswith("line 0\n")
    assert text.endswith("line 199999\n")
    assert "truncated here" in text
    assert len(text) < 600_000


def test_a_torn_journal_line_costs_neither_the_lines_before_nor_those_after(tmp_path):
    path = tmp_path / "journal"
    Journal(path).append("one", {"record": {"a": 1}})
    path.write_bytes(path.read_bytes() + b'{"step": "torn", "rec')
    Journal.read(path).append("two", {"record": {"b": 2}})
    assert Journal.read(path).written["record"] == {"a": 1, "b": 2}


def test_a_login_that_is_read_while_being_rewritten_is_read_again(tmp_path, monkeypatch):
    path = MadeUpAccount().log_in(tmp_path)
    whole = path.read_bytes()
    pauses = iter([10, None])
    monkeypatch.setattr(time, "sleep", lambda _: path.write_bytes(whole[: next(pauses)]))
    assert CodexCredentials().read(path).raw == whole


@pytest.mark.promise(5)
def test_a_sleep_of_hours_expires_the_token_but_neither_a_budget_nor_a_process(tmp_path, monkeypatch):
    login = CodexCredentials().read(MadeUpAccount().log_in(tmp_path, lifetime_s=3600))
    me = ProcessIdentity.of(os.getpid())
    assert login.outlives(60)
    hours = iter(range(9, 10**9))
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 3600 * next(hours))
    assert supervise(spawn(["sleep", "0.2"]), timeout=60, stdout=len, stderr=len) == "exited"
    assert not login.outlives(60)
    assert me.is_alive()
    assert not ProcessIdentity(me.pid, f"another-boot+{me.started.rpartition('+')[2]}").is_alive()


def test_the_handoff_schema_is_fit_for_strict_mode():
    def objects(node):
        if isinstance(node, dict):
            assert not node.keys() & {"oneOf", "allOf", "default", "not"}
            yield from [node] * (node.get("type") == "object")
            for value in node.values():
                yield from objects(value)

    found = list(objects(schema_for("id")))
    assert len(found) == 2
    assert all(node["additionalProperties"] is False and node["required"] == list(node["properties"]) for node in found)


def test_what_runs_later_on_the_host_is_flagged_first_and_then_changed_tests():
    later = [".envrc", ".vscode/tasks.json", ".github/workflows/ci.yml", ".husky/pre-commit", "web/package.json"]
    later += ["runner.toml", ".codex/config.toml", "tools/my-hooks/post-merge"]
    statuses = {"tests/test_gone.py": "D", "tests/test_new.py": "A", "src/app.py": "M", **dict.fromkeys(later, "A")}
    changes = {path: Change("100644", "100644", "a", "b", status) for path, status in statuses.items()}
    assert [flag.path for flag in flag_changes(changes, [], "tools/my-hooks")] == [*later, "tests/test_gone.py"]


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "profile bwrap /usr/bin/bwrap"),
        ("kernel/osrelease", "4.4.0-19041-Microsoft", "wsl --set-version"),
        ("user/max_user_namespaces", "0", "sysctl"),
    ],
)
def test_a_host_that_denies_namespaces_gets_a_remedy_to_paste(tmp_path, setting, value, remedy):
    (tmp_path / setting).parent.mkdir()
    (tmp_path / setting).write_text(value)
    assert remedy in diagnose(tmp_path)[1]


def test_cgroup_v2_groups_go_beside_our_own_and_take_only_delegated_controllers(tmp_path):
    (tmp_path / "app/own").mkdir(parents=True)
    for folder, controllers in (("app", "memory pids"), ("app/own", "")):
        (tmp_path / folder / "cgroup.procs").touch()
        (tmp_path / folder / "cgroup.subtree_control").write_text(controllers)
    (tmp_path / "membership").write_text("0::/app/own\n")
    limits = Limits(memory=1 << 30, cpus=1)
    groups = plan_groups("box", limits, tmp_path, tmp_path / "membership")
    assert groups.keys() == {"memory", "processes"}
    groups["memory"].set("memory", limits)
    assert (tmp_path / "app/box/memory.max").read_text() == str(1 << 30)
