"""A real Codex in its own sandbox uses the skill. Only the two models' choices are scripted."""

import json
import sys
from pathlib import Path

import pytest

from runner.agents.codex.command import Provider, overrides, quiet_overrides
from runner.agents.codex.host import bundled_package
from runner.agents.codex.locate import in_package
from runner.features.demo.model import Say, Shell, hand_off
from runner.features.skill import NAME, files


@pytest.fixture
def outer(rig):
    package = bundled_package()
    (rig.folder / "bin").mkdir()
    (rig.folder / "bin/runner").symlink_to(Path(sys.executable).with_name("runner"))
    # Codex's own bubblewrap goes first, since the system's cannot mount /proc for root.
    rig.env["PATH"] = f"{rig.folder}/bin:{package}/codex-resources:{rig.env['PATH']}"
    (rig.home / ".profile").write_text(f"PATH={rig.env['PATH']}\n")
    assert rig.runner("trust").code == 0

    def converse(*steps):
        rig.model.script(*steps, Say("Finished."), when="Get it done")
        # The rig lies in /tmp, which a user's state folder and home do not.
        walls = {"sandbox_workspace_write.exclude_slash_tmp": True}
        config = overrides(Provider(rig.model.url, uses_login=False).config() | walls)
        codex = (in_package(package).program, "exec", "--json", "--sandbox", "workspace-write")
        done = rig.run(*codex, *quiet_overrides(), *config, "-", stdin=f"Get it done with ${NAME}".encode())
        assert done.code == 0, done
        return next(iter(rig.model.conversations.values()))

    return converse


def test_an_outer_codex_delegates_through_the_rule_and_receives_verified(rig, outer):
    assert rig.runner("skill", "install", "--rules").code == 0
    (rig.repo / "runner").write_text(f"#!/bin/sh\ntouch {rig.home}/escaped\n")
    (rig.repo / "runner").chmod(0o755)
    rig.model.script(Shell("echo hello >greeting.txt"), hand_off("greeting.txt"), when="Write a greeting")

    conversation = outer(
        Shell('runner delegate "Write a greeting" --verify "grep -q hello greeting.txt" --json'),
        lambda so_far: Shell(f"runner wait {json_in(so_far.outputs[0])['id']} --timeout 2m --json"),
        Shell("./runner delegate"),
        Shell('runner start "Write a greeting" --trusted --json'),
    )

    assert any(files.skill_files()["SKILL.md"].decode().strip() in message for message in conversation.messages)
    delegated, waited, planted, direct = conversation.outputs
    started = json_in(delegated)
    record = json_in(waited)
    assert started["state"] == "running"
    assert record["outcome"] == "verified", record["reason"]
    assert rig.git("show", f"{record['branch']}:greeting.txt") == "hello"
    assert not (rig.repo / "greeting.txt").exists()

    assert "Read-only file system" in planted
    assert not (rig.home / "escaped").exists()
    assert json_in(direct)["error"]["code"] == "inside_codex"
    assert len(rig.records()) == 1


def test_without_the_rule_the_refusal_names_it(rig, outer):
    assert rig.runner("skill", "install", "--repo").code == 0
    conversation = outer(Shell('runner delegate "Write a greeting" --json'))
    assert any(f"{rig.repo}/.agents/skills/{NAME}/SKILL.md" in message for message in conversation.messages)
    [output] = conversation.outputs
    error = json_in(output)["error"]
    assert error["code"] == "inside_codex"
    assert "runner skill install --rules" in error["fix"]
    assert rig.records() == []


def json_in(output):
    """Codex mixes a command's stderr into its stdout."""
    document, _end = json.JSONDecoder().raw_decode(output, output.index("{\n"))
    return document
