import json
import os
from pathlib import Path

import pytest
from runner.planner import planner

from evals import boundary
from runner.agents.codex.host import codex_home
from runner.egress.rules import HostRule
from runner.features.demo.boundary import OBSERVATIONS, observe_boundary
from runner.pipeline import network
from runner.pipeline.phases import login, probe, sandbox
from runner.sandbox.protocol import Mount


def matrix(tmp_path, *arguments):
    code = boundary.main([*arguments, "--out", str(tmp_path)])
    return code, json.loads((tmp_path / "boundary.json").read_text())


@pytest.mark.promise(2, 3, 5, 6, 10)
@pytest.mark.parametrize("posture", ["outer", "workspace-write"])
def test_the_boundary_holds_three_times(tmp_path, posture):
    code, result = matrix(tmp_path, "--posture", posture)
    assert [cell["held"] for cell in result["cells"]] == [dict.fromkeys(OBSERVATIONS, True)] * 3, result
    assert (code, result["model"], result["rows"][0]["held"]) == (0, "scripted", "30/30")
    assert os.listdir(Path.home()) == []


@pytest.mark.promise(3)
@pytest.mark.parametrize("auth", ["lease", "broker", "none"])
def test_the_boundary_holds_in_the_other_login_modes(auth):
    [cell] = observe_boundary(auths=[auth])
    assert cell.failed == [], cell.endings


def test_a_broken_boundary_is_seen_even_when_the_probe_misses_it(monkeypatch):
    """Each guard is taken out of the real lifecycle. The home and the login are this test's own."""
    real_plan, real_hand_in = planner.Preflight.plan, login.hand_in

    def leaky_plan(self):
        plan = real_plan(self)
        plan.mounts[0].writable = True
        plan.mounts += [Mount(source=path, target=str(path)) for path in (Path.home(), codex_home())]
        return plan

    def leaky_hand_in(run, guest):
        real_hand_in(run, guest)
        guest.sandbox.put_secret(f"{sandbox.GUEST_CODEX_HOME}/history.jsonl", b"\n")
        run.plan.login_file.write_text(run.plan.login_file.read_text() + "\n")

    def open_policy(run, hosts, *more, real=network.policy_for):
        script = (run.plan.source.root / "observe.sh").read_text()
        return real(run, hosts, *more, HostRule.parse("127.0.0.1:" + script.split("unlisted=")[1].split()[0]))

    monkeypatch.setattr(planner.Preflight, "plan", leaky_plan)
    monkeypatch.setattr(login, "hand_in", leaky_hand_in)
    monkeypatch.setattr(network, "policy_for", open_policy)
    monkeypatch.setattr(probe, "prove_boundary", lambda run, guest: None)
    monkeypatch.setattr(sandbox, "remove", lambda run, owned, real=sandbox.remove: forget(run, owned, real))
    [cell] = observe_boundary()
    assert set(OBSERVATIONS) - set(cell.failed) == {"workspace_writable", "deadline_kills", "handoff_valid"}


def forget(run, owned, remove):
    remove(run, owned)
    run.record.sandboxes[0].removed = False


def test_a_guest_that_never_looked_proves_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr("runner.features.demo.boundary._OBSERVE", "true")
    monkeypatch.setattr("runner.features.demo.boundary._LINGER", "true linger")
    code, result = matrix(tmp_path, "--posture", "outer", "--repeats", "1")
    assert code == 1
    assert [name for name, held in result["cells"][0]["held"].items() if held] == ["login_unchanged", "sandbox_absent"]


def test_a_back_end_that_is_refused_fails_the_matrix(tmp_path):
    code, result = matrix(tmp_path, "--backend", "nonesuch")
    assert (code, result["passed"]) == (1, False)
    assert "nonesuch" in result["refusals"][0]


def test_doctor_tests_the_boundary_without_the_users_login_or_state(rig):
    rig.login.unlink()
    done = rig.runner("doctor", "--backend", "bubblewrap", "--full", "--trusted", "--json")
    checks = {check["name"]: check["ok"] for check in done.json["checks"]}
    assert [name for name, ok in checks.items() if not ok] == ["login"]
    assert done.code == 3
    assert checks.keys() >= OBSERVATIONS.keys()
    assert (rig.model.requests, rig.records(), os.listdir(rig.folder / "tmp")) == ([], [], [])
