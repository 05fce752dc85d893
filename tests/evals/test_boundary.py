"""The boundary matrix passes on the real boundary, and fails on a broken one."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from evals import boundary
from evals.observed_claude import CLAUDE
from evals.programs import pinned
from evals.rig import ANTHROPIC_KEY
from runner.agents.claude import command
from runner.agents.codex.host import codex_home
from runner.egress.rules import HostRule
from runner.features.demo.boundary import OBSERVATIONS, observe_boundary
from runner.pipeline.guests.network import Network
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases import login, probe
from runner.preflight.planner import Preflight
from runner.sandbox.protocol import Mount


def matrix(tmp_path, *arguments):
    code = boundary.main([*arguments, "--out", str(tmp_path)])
    return code, json.loads((tmp_path / "boundary.json").read_text())


@pytest.mark.promise(2, 3, 5, 6, 10)
@pytest.mark.parametrize("posture", ["outer", "workspace-write"])
def test_the_boundary_holds_three_times(tmp_path, posture):
    code, result = matrix(tmp_path, "--posture", posture)
    assert [cell["held"] for cell in result["cells"]] == [dict.fromkeys(OBSERVATIONS, True)] * 3, result
    assert code == 0
    assert result["model"] == "scripted"
    assert [row["held"] for row in result["rows"]] == ["30/30"]
    assert os.listdir(Path.home()) == []


@pytest.mark.promise(3)
@pytest.mark.parametrize("auth", ["lease", "broker", "none"])
def test_the_boundary_holds_in_the_other_login_modes(auth):
    [cell] = observe_boundary(auths=[auth])
    assert cell.failed == [], cell.endings


@pytest.mark.promise(2, 3, 5, 6, 10)
def test_the_boundary_holds_for_claude_code(tmp_path):
    pinned("claude")
    code, result = matrix(tmp_path, "--agent", "claude", "--repeats", "1")
    [row] = result["rows"]
    assert row.items() >= {"agent": "claude", "auth": "broker", "held": "10/10"}.items(), result
    assert code == 0


def test_a_key_that_reaches_claude_codes_guest_is_seen(monkeypatch):
    monkeypatch.setitem(command._ALWAYS, "LEAKED", ANTHROPIC_KEY)
    monkeypatch.setattr("runner.features.demo.boundary._LINGER", "true linger")
    [cell] = observe_boundary(agent=CLAUDE, auths=["broker"])
    assert cell.held["workspace_writable"]
    assert not cell.held["only_login_crossed"]


def test_a_broken_boundary_is_seen_even_when_the_probe_misses_it(monkeypatch):
    """Each guard is taken out of the real pipeline. The home and the login are this test's own."""
    real_plan = Preflight.plan
    real_hand_in = login.hand_in
    real_policy = Network.policy
    real_remove = Sandboxes.remove
    unlisted = []

    def leaky_plan(self):
        plan = real_plan(self)
        port = re.search(r"unlisted=(?P<port>\d+)", (plan.source.root / "observe.sh").read_text())["port"]
        unlisted.append(HostRule.parse(f"127.0.0.1:{port}"))
        granted = [replace(mount, writable=True) if mount.source.name == "context" else mount for mount in plan.mounts]
        homes = [Mount(source=path, target=str(path)) for path in (Path.home(), codex_home())]
        return plan.model_copy(update={"mounts": [*granted, *homes]})

    def leaky_hand_in(context, guest, *arguments):
        handed_in = real_hand_in(context, guest, *arguments)
        guest.started.sandbox.put_secret(f"{context.agent.home_in_guest}/history.jsonl", b"\n")
        context.plan.login_file.write_text(context.plan.login_file.read_text() + "\n")
        return handed_in

    def open_policy(self, hosts, *more):
        return real_policy(self, hosts, *more, *unlisted)

    def remove_unconfirmed(self, state, **options):
        real_remove(self, state, **options)
        self._record_of(state).removed = False

    monkeypatch.setattr(Preflight, "plan", leaky_plan)
    monkeypatch.setattr(login, "hand_in", leaky_hand_in)
    monkeypatch.setattr(Network, "policy", open_policy)
    monkeypatch.setattr(probe, "prove_boundary", lambda *_, **__: None)
    monkeypatch.setattr(Sandboxes, "remove", remove_unconfirmed)
    [cell] = observe_boundary()
    assert set(OBSERVATIONS) - set(cell.failed) == {"workspace_writable", "deadline_kills", "handoff_valid"}


def test_a_guest_that_never_looked_proves_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr("runner.features.demo.boundary._OBSERVE", "true")
    monkeypatch.setattr("runner.features.demo.boundary._LINGER", "true linger")
    code, result = matrix(tmp_path, "--posture", "outer", "--repeats", "1")
    assert code == 1
    [cell] = result["cells"]
    assert [name for name, held in cell["held"].items() if held] == ["login_unchanged", "sandbox_absent"]


def test_a_back_end_that_is_refused_fails_the_matrix(tmp_path):
    code, result = matrix(tmp_path, "--backend", "nonesuch")
    assert code == 1
    assert result["passed"] is False
    [refusal] = result["refusals"]
    assert "nonesuch" in refusal


def test_doctor_tests_the_boundary_without_the_users_login_or_state(rig):
    rig.login.unlink()
    done = rig.runner("doctor", "--backend", "bubblewrap", "--full", "--trusted", "--json")
    checks = {check["name"]: check["ok"] for check in done.json["checks"]}
    assert [name for name, ok in checks.items() if not ok] == ["login"]
    assert done.code == 3
    assert checks.keys() >= OBSERVATIONS.keys()
    assert rig.model.requests == []
    assert rig.records() == []
    assert os.listdir(rig.folder / "tmp") == []
