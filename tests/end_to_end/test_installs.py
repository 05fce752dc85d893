"""Codex as users have it installed, and the runner itself outside its checkout."""

import json
import platform
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from evals.rig import ROOT
from runner.agents.codex.host import bundled_package
from runner.features.demo.model import Shell, hand_off

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))


def test_the_users_npm_codex_is_found_behind_its_launcher(rig):
    package = rig.home / "npm/lib/node_modules/@openai/codex"
    native = package / f"node_modules/@openai/codex-linux/vendor/{platform.machine()}-unknown-linux-musl"
    native.parent.mkdir(parents=True)
    native.symlink_to(bundled_package())
    (package / "bin").mkdir()
    (package / "bin/codex.js").write_text("#!/usr/bin/env node\nthrow 'the launcher is never run'\n")
    (package / "bin/codex.js").chmod(0o755)
    (rig.home / "npm/bin").mkdir()
    (rig.home / "npm/bin/codex").symlink_to(package / "bin/codex.js")
    env = {"PATH": f"{rig.home}/npm/bin:/usr/bin:/bin"}
    assert rig.start(*EDIT, env=env)["outcome"] == "unverified"
    native.unlink()
    assert "no native build" in rig.runner("doctor", "--trusted", env=env).out


@pytest.mark.promise(3)
def test_an_exact_version_is_installed_once_and_confirmed_in_the_guest(rig):
    name = "openai_codex_cli_bin-0.1.2"
    with zipfile.ZipFile(rig.folder / f"{name}-py3-none-any.whl", "w") as wheel:
        wheel.write(ROOT / "fixtures/mock_codex/codex", "codex_cli_bin/bin/codex")
        wheel.writestr("codex_cli_bin/codex-package.json", '{"version": "0.1.2"}')
        wheel.writestr(
            f"{name}.dist-info/METADATA", "Metadata-Version: 2.1\nName: openai-codex-cli-bin\nVersion: 0.1.2"
        )
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        wheel.writestr(f"{name}.dist-info/RECORD", "")
    index = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(rig.folder), "PIP_CONFIG_FILE": "/dev/null"}
    record = rig.start(args=("--codex-version", "0.1.2", "--env", "MOCK_VERSION=0.1.2"), env=index)
    assert record["outcome"] == "unverified"
    assert record["versions"]["codex"] == "0.1.2"
    next(rig.folder.glob("*.whl")).unlink()
    impostor = rig.start(args=("--codex-version", "0.1.2"), env=index)
    assert impostor["outcome"] == "runner_failed"
    assert impostor["network"]["probe"]["checks"]["codex_version"] is False


def test_the_wheel_runs_outside_the_checkout(rig):
    built = rig.run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", rig.folder, ROOT)
    assert built.code == 0, built
    shutil.unpack_archive(next(rig.folder.glob("*.whl")), rig.folder / "site", "zip")
    env = {"PYTHONPATH": str(rig.folder / "site")}
    where = rig.run(sys.executable, "-P", "-c", "from runner.shipped import shipped; print(shipped(''))", env=env)
    assert Path(where.out.strip()).is_relative_to(rig.folder / "site")
    assert json.loads(rig.runner("demo", "--json", env=env).out)["outcome"] == "verified"
    assert rig.runner("skill", "install", env=env).code == 0
