"""`delegate --auth` and `delegate --continue` give a guest no more than a plain `delegate` does."""

import json
from pathlib import Path

import pytest

from runner.config.declaration import Trust
from runner.config.settings import Settings, keys_with
from runner.config.validation import validated
from runner.features.demo.model import Shell, hand_off
from runner.preflight.request import SAVED_FLAGS_FILE, SavedFlags
from tests.skill.test_delegate import refusal


@pytest.mark.promise(3)
def test_the_login_mode_can_only_be_narrowed(plan, monkeypatch):
    for configured, wanted in (("copy", "lease"), ("copy", "broker"), ("lease", "broker"), ("broker", "broker")):
        monkeypatch.setenv("RUNNER_AUTH", configured)
        assert plan(auth=wanted).settings.auth == wanted
    for configured, wanted in (("broker", "lease"), ("none", "lease"), ("none", "broker")):
        monkeypatch.setenv("RUNNER_AUTH", configured)
        assert refusal(plan, auth=wanted).code == "wider_auth"
    for wanted in ("copy", "none", ""):
        assert refusal(plan, auth=wanted).code == "bad_option"


@pytest.mark.promise(3)
def test_the_broker_is_no_way_around_trust(rig, plan):
    assert refusal(plan, cwd=rig.make_repo("other"), auth="broker").code == "untrusted"


def test_a_follow_up_inherits_only_settings_that_have_been_reviewed():
    """It takes these over as they were typed. Before adding one, make sure that a model may have it unasked."""
    reviewed = {"model", "effort", "setup", "setup_inputs", "verify", "services", "protect", "strict", "test_report"}
    assert set(keys_with(Trust.HARMLESS)) == reviewed


class Earlier:
    """One real run of the user's, whose stored state is then made to tell other stories."""

    def __init__(self, rig):
        rig.model.script(Shell("echo two >a.txt"), hand_off("a.txt"))
        self.record = rig.runner("start", "Change it", "--json").json
        self.id = self.record["id"]
        self._repo = rig.repo

    def was(self, *, trusted_config=None, delegated_checks=(), typed=None, **fields):
        folder = Path(self.record["run_dir"])
        flags = validated(Settings, typed or {}, "flag", self._repo)
        saved = SavedFlags.of(flags, ".", trusted_config, delegated_checks)
        (folder / SAVED_FLAGS_FILE).write_text(json.dumps(saved.model_dump()))
        (folder / "record.json").write_text(json.dumps(self.record | fields))
        return self.id


@pytest.mark.promise(2, 3)
def test_a_follow_up_is_as_narrow_as_a_first_run(rig, plan, trust, monkeypatch):
    earlier = Earlier(rig)

    # What the user allowed for one run is neither handed on nor silently dropped.
    wide = {
        "ro": [str(rig.folder / "tmp")],
        "env": ["MODE=live"],
        "allow_host": ["example.com"],
        "setup_allow_host": ["example.com"],
        "setup_env": ["REGISTRY_TOKEN"],
        "result_setup_env": ["REGISTRY_TOKEN"],
        "hidden_tests": str(rig.folder / "tmp"),
        "model_url": "https://example.com/v1",
        "web_search": True,
        "allow_test_changes": True,
        "seccomp": "unconfined",
        "backend": "sbx",
    }
    for key, value in wide.items():
        error = refusal(plan, continued=earlier.was(typed={key: value}))
        assert error.code == "users_run", key
        assert f"--{key.replace('_', '-')}" in error.message
        assert error.fix == f"ask the user to approve: runner continue {earlier.id}"
    stories = [
        ({"trusted_config": "a hash"}, "users_run", "--trusted"),
        ({"trusted": False}, "users_run", "untrusted code"),
        ({"agent": "claude"}, "users_run", "had the agent claude"),
        ({"workspace": "directory"}, "users_run", "--workspace"),
        ({"workspace": "scratch"}, "users_run", "--scratch"),
        ({"verify_folder": "src"}, "users_run", "subfolder"),
        ({"kind": "check"}, "no_result", "no agent"),
        ({"result_commit": None}, "no_result", "no work"),
        ({"state": "preserved"}, "not_finished", "preserved"),
    ]
    for story, code, cause in stories:
        error = refusal(plan, continued=earlier.was(**story))
        assert (error.code, cause in error.message) == (code, True), error
    trust(other := rig.make_repo("other"))
    assert refusal(plan, cwd=other, continued=earlier.was()).code == "other_repository"
    assert refusal(plan, continued=earlier.id, base="main").code == "bad_option"

    # What guards the work holds again, and limits never rise.
    guards = {"protect": ["src/"], "strict": True, "auth": "broker", "max_requests": 9, "timeout": 60}
    typed = guards | {"verify": ["theirs"], "services": ["serve"], "attempts": 5, "backend": "bubblewrap"}
    planned = plan(continued=earlier.was(typed=typed), checks=["ours"])
    assert planned.parent.result_commit == planned.source.base_commit == earlier.record["result_commit"]
    assert planned.settings.model_dump(include=set(guards)) == guards
    assert planned.settings.attempts == 1
    assert [service.command for service in planned.settings.services] == ["serve"]
    assert planned.settings.verify == planned.saved_flags.delegated_checks == ["theirs", "ours"]
    assert refusal(plan, continued=earlier.id, auth="lease").code == "wider_auth"
    monkeypatch.setenv("RUNNER_AUTH", "broker")
    assert plan(continued=earlier.was(typed={"auth": "copy"})).settings.auth == "broker"

    # The checkout is judged as it is now.
    earlier.was()
    (rig.repo / "runner.toml").write_text('ro = ["src"]\n')
    assert refusal(plan, continued=earlier.id).code == "trust_lapsed"
    trust()
    assert refusal(plan, continued=earlier.id).code == "replaceable_path"

    # Set-up's secret goes to no command that the model could have written.
    monkeypatch.setenv("REGISTRY_TOKEN", "a-made-up-token")
    config = 'setup = ["true"]\nsetup_env = ["REGISTRY_TOKEN"]\nverify = ["users"]\n'
    rig.commit({"runner.toml": config})
    trust()
    secrets = plan(continued=earlier.id).setup_secrets
    assert (list(secrets.given_to(is_base=True)), secrets.given_to(is_base=False)) == (["REGISTRY_TOKEN"], {})
    (rig.repo / "runner.toml").write_text(config.replace("true", "env"))
    assert plan(continued=earlier.id).setup_secrets.given_to(is_base=True) == {}

    # Nor does such a command meet the hidden tests.
    (rig.folder / "hidden").mkdir()
    (rig.folder / "hidden/test_more.py").write_text("def test_more(): pass\n")
    monkeypatch.setenv("RUNNER_HIDDEN_TESTS", str(rig.folder / "hidden"))
    assert refusal(plan, continued=earlier.id).code == "uncommitted_checks"
    rig.git("checkout", "runner.toml")
    assert refusal(plan, continued=earlier.was(base_is_snapshot=True)).code == "uncommitted_checks"
    planned = plan(
        continued=earlier.was(typed={"verify": ["once in runner.toml", "added"]}, delegated_checks=["added"])
    )
    assert planned.settings.verify == ["users", "added"]
    assert planned.saved_flags.delegated_checks == ["added"]
    assert not planned.keeps_hidden_output
