"""What a detached run does about a logout, on made-up hosts. `python -m evals.systemd` logs out for real."""

import json
import os
from types import SimpleNamespace

import pytest

from runner.runs import logout
from runner.sandbox.systemd import Place

SESSION = "user.slice/user-1000.slice/session-3.scope"
TERMINAL = "user.slice/user-1000.slice/user@1000.service/app.slice/terminal.scope"
USER_SERVICE = "user.slice/user-1000.slice/user@1000.service/app.slice/nightly.service"


@pytest.mark.parametrize(
    ("own", "host", "is_moved", "advice"),
    [
        ("", {"scope"}, False, None),
        ("system.slice/ci.service", {"scope", "kills"}, False, None),
        (SESSION, {"scope"}, False, None),
        (SESSION, {"scope", "kills"}, True, "loginctl enable-linger"),
        (SESSION, {"scope", "kills", "lingers"}, True, None),
        (SESSION, {"kills", "lingers"}, False, "stay logged in"),
        (TERMINAL, {"scope"}, True, "loginctl enable-linger"),
        (TERMINAL, {"scope", "lingers"}, True, None),
        (TERMINAL, {"lingers"}, False, "stay logged in"),
        (USER_SERVICE, set(), False, "loginctl enable-linger"),
        (USER_SERVICE, {"lingers"}, False, None),
    ],
)
def test_a_run_moves_only_where_that_helps_and_warns_where_nothing_does(
    tmp_path, monkeypatch, own, host, is_moved, advice
):
    moved = []
    answers = "\n".join(json.dumps({"data": data}) for data in ("kills" in host, [], []))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(logout, "_name_of", lambda user: "alice")
    monkeypatch.setattr(logout, "_LINGERING", tmp_path)
    monkeypatch.setattr(logout, "busctl", lambda *_: answers)
    monkeypatch.setattr(logout, "own_scope", lambda _: "scope" in host and SimpleNamespace(attach=moved.append))
    if "lingers" in host:
        (tmp_path / "alice").touch()
    warning = logout.outlive_logout(Place({"": own}, tmp_path))
    assert moved == ([os.getpid()] if is_moved else [])
    assert advice in warning if advice else warning is None


@pytest.mark.parametrize(
    ("name", "by_default", "only", "excluded", "is_killed"),
    [
        ("alice", True, [], [], True),
        ("root", True, [], [], False),
        ("root", True, [], ["alice"], True),
        ("alice", True, ["alice"], ["alice"], False),
        ("alice", False, ["alice"], [], True),
        ("alice", True, ["bob"], [], False),
    ],
)
def test_whose_processes_logind_kills(name, by_default, only, excluded, is_killed):
    assert logout.kills_processes_of(name, by_default, only, excluded) is is_killed
