import json
import os
import pty
import sys
from pathlib import Path

import pytest

from runner.agents.codex.host import bundled_package
from runner.agents.codex.locate import in_package
from runner.errors import Refusal
from runner.features.skill import NAME, files, rule

PROGRAM = Path(sys.executable).with_name("runner")


def contents(folder):
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return {name: data for name, data in found.items() if name != ".installed.json"}


@pytest.fixture
def on_path(rig):
    (rig.folder / "bin").mkdir()
    (rig.folder / "bin/runner").symlink_to(PROGRAM)
    rig.env["PATH"] = f"{rig.folder}/bin:{rig.env['PATH']}"
    return rig.folder / "bin/runner"


def test_without_a_terminal_no_rule_is_written_and_both_next_steps_are_named(rig, on_path):
    done = rig.runner("skill", "install")
    assert done.code == 0, done
    assert contents(rig.home / ".agents/skills" / NAME) == files.skill_files()
    assert not (rig.codex_home / "rules").exists()
    assert "runner skill install --rules" in done.out
    assert "runner trust" in done.out


@pytest.mark.parametrize(("answer", "written"), [(b"y\n", True), (b"\n", False)])
def test_a_terminal_is_offered_the_rule(rig, on_path, answer, written):
    ours, theirs = pty.openpty()
    child = rig.spawn("skill", "install", stdin=theirs, stderr=theirs)
    os.write(ours, answer)
    assert child.wait(60) == 0
    assert b"outside its sandbox" in os.read(ours, 4096)
    assert (rig.codex_home / f"rules/{NAME}.rules").exists() == written
    os.close(ours)
    os.close(theirs)


def test_codex_lets_out_only_the_narrow_commands_of_this_very_program(rig, on_path):
    installed = rig.runner("skill", "install", "--repo", "--rules", "--json", cwd=rig.repo / "src").json
    assert installed["folder"] == str(rig.repo / ".agents/skills" / NAME)
    assert installed["warnings"] == []

    def decision(*words):
        check = ("execpolicy", "check", "--resolve-host-executables", "--rules", installed["rule"]["file"])
        return rig.run(in_package(bundled_package()).program, *check, *words).json.get("decision")

    for command in rule.ALLOWED:
        assert decision("runner", *command.split(), "--json") == "allow"
    assert decision(on_path, "delegate", "x") == "allow"
    assert decision(rig.repo / "runner", "delegate", "x") is None
    for command in ("start x", "trust", "auth reconcile x", "auth refresh", "stop x", "doctor", "report x", "skill"):
        assert decision("runner", *command.split()) is None

    assert rig.runner("skill", "uninstall", "--repo", "--json").json["rule"]["state"] == "current"
    assert not Path(installed["folder"]).exists()
    assert rig.runner("skill", "uninstall", "--json").json["rule"]["state"] == "removed"
    assert not Path(installed["rule"]["file"]).exists()


def test_an_edited_rule_is_neither_replaced_nor_removed(rig, on_path):
    path = Path(rig.runner("skill", "install", "--rules", "--json").json["rule"]["file"])
    edited = "".join(line for line in path.read_text().splitlines(keepends=True) if '"delegate"' not in line)
    path.write_text(edited)
    for command in (("install", "--rules"), ("uninstall",)):
        assert rig.runner("skill", *command, "--json").json["rule"]["state"] == "edited"
    assert path.read_text() == edited


def test_no_rule_is_written_for_a_runner_that_codex_could_edit(rig):
    (rig.repo / ".venv/bin").mkdir(parents=True)
    (rig.repo / ".venv/bin/runner").symlink_to(PROGRAM)
    done = rig.runner("skill", "install", "--rules", "--json", env={"PATH": f"{rig.repo}/.venv/bin:/usr/bin:/bin"})
    assert done.code == 3
    assert done.json["error"]["code"] == "runner_in_checkout"
    assert not (rig.codex_home / "rules").exists()
    assert not (rig.home / ".agents").exists()


def test_a_project_folder_on_path_is_warned_of(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{PROGRAM.parent}:{tmp_path}/node_modules/.bin:bin:/usr/bin")
    [warning] = rule.path_warnings(tmp_path)
    assert f"PATH holds {tmp_path}/node_modules/.bin, bin, where" in warning


def test_an_upgrade_replaces_what_is_ours_and_keeps_what_is_edited(tmp_path, monkeypatch):
    folder = tmp_path / NAME
    new = files.skill_files()
    old = {"SKILL.md": b"old\n", "agents/openai.yaml": b"old\n", "references/gone.md": b"old\n"}
    with monkeypatch.context() as patch:
        patch.setattr(files, "skill_files", lambda: old)
        files.install(folder)
    (folder / "SKILL.md").write_bytes(b"mine\n")
    (folder / "notes.md").write_bytes(b"mine too\n")
    (folder / "agents/openai.yaml").write_bytes(b"old\r\n")  # as git checks it out on Windows

    changes = files.install(folder)
    assert changes.kept == ["SKILL.md"]
    assert changes.removed == ["references/gone.md"]
    assert contents(folder) == new | {"SKILL.md": b"mine\n", "notes.md": b"mine too\n"}
    assert files.install(folder) == files.Changes(kept=["SKILL.md"])
    assert files.uninstall(folder).kept == ["SKILL.md"]
    assert contents(folder) == {"SKILL.md": b"mine\n", "notes.md": b"mine too\n"}


@pytest.mark.parametrize("manifest", [b"", b"[1]", b"{broken", b'{"SKILL.md": [1], "": 1}'])
def test_with_a_damaged_manifest_whatever_differs_is_kept(tmp_path, manifest):
    (tmp_path / ".installed.json").write_bytes(manifest)
    (tmp_path / "SKILL.md").write_text("mine")
    assert "SKILL.md" in files.install(tmp_path).kept
    assert (tmp_path / "SKILL.md").read_text() == "mine"


def test_a_repository_cannot_aim_the_installer_at_other_files(tmp_path):
    checkout = tmp_path / "checkout"
    outside = tmp_path / "outside"
    folder = checkout / ".agents/skills" / NAME
    files.install(folder)
    outside.mkdir()
    (outside / "copy.md").write_bytes((folder / "SKILL.md").read_bytes())
    digest = json.loads((folder / ".installed.json").read_text())["SKILL.md"]
    files.uninstall(folder)
    folder.mkdir()
    (folder / "references").symlink_to(outside)
    names = ("../../../../outside/copy.md", str(outside / "copy.md"), "references/copy.md")
    (folder / ".installed.json").write_text(json.dumps(dict.fromkeys(names, digest)))
    files.install(folder)
    assert os.listdir(outside) == ["copy.md"]

    (tmp_path / "other").mkdir()
    (tmp_path / "other/.agents").symlink_to(outside)
    with pytest.raises(Refusal, match="link"):
        files.skill_folder(tmp_path / "other")
