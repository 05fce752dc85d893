"""Which back end, and which Codex, a run gets."""

import platform
import struct
import subprocess
import sys
import zipfile

import pytest

from evals import engines
from runner.agents.codex.host import bundled_package
from runner.agents.codex.install import find_codex
from runner.agents.codex.locate import runs_in_any_linux
from runner.config.settings import Settings
from runner.errors import Refusal
from runner.sandbox import backends
from runner.sandbox.protocol import Limits, Requirements
from runner.store.home import Home
from runner.units import GIB


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_the_first_back_end_that_works_is_taken_and_the_broken_ones_are_named(engine, tmp_path, monkeypatch):
    def choose(**more):
        requirements = Requirements(
            limits=Limits(memory=GIB), hidden=[], checkout=None, cache=tmp_path / "cache", **more
        )
        return backends.choose(None, requirements)

    with engines.sbx_double() as double:
        monkeypatch.setenv("PATH", double.env["PATH"])
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/down")
        assert choose().backend == "bubblewrap"
        assert choose(image=engine.image).backend == "sbx"
        double.configure(faults=["signed_out"])
        info = choose(image=engine.image)
        assert info.backend == "podman"
        about_sbx, about_docker, *_ = info.warnings
        assert "sbx login" in about_sbx
        assert "docker's engine" in about_docker
        with pytest.raises(
            Refusal, match=r"no back end works here: .*signed in.*docker's engine.*podman does not have"
        ):
            choose(image="absent")


def test_off_linux_nothing_of_bubblewraps_is_needed(tmp_path):
    program = """
import os, sys
import psutil, runner.api
sys.platform = "darwin"
for name in ("memfd_create", "sched_getaffinity", "sched_setaffinity", "pipe2"):
    delattr(os, name)
from runner.sandbox import backends, protocol
backends.choose(None, protocol.Requirements(limits=protocol.Limits(1 << 30), hidden=[], checkout=None, cache="cache"))
"""
    done = subprocess.run([sys.executable, "-c", program], env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert "bubblewrap needs Linux; sbx is not installed; docker is not installed; podman is not" in done.stderr


def test_only_a_static_build_for_the_guests_architecture_runs_there(tmp_path):
    codex = bundled_package() / "bin/codex"
    here = platform.machine()
    (tmp_path / "mach-o").write_bytes(struct.pack("<I", 0xFEEDFACF) + bytes(60))
    (tmp_path / "cut").write_bytes(b"\x7fELF\x02\x01")
    assert runs_in_any_linux(codex, here)
    assert not runs_in_any_linux(codex, "x86_64" if here == "aarch64" else "aarch64")
    for other in ("/usr/bin/git", "mach-o", "cut"):
        assert not runs_in_any_linux(tmp_path / other, here)


def test_a_guest_of_another_architecture_gets_the_same_version_for_its_own(tmp_path, monkeypatch):
    home = Home(tmp_path / "state")
    other = "x86_64" if platform.machine() == "aarch64" else "aarch64"
    settings = Settings(codex=bundled_package() / "bin/codex")
    own, version = find_codex(settings, home.cache, None, may_install=False)
    for machine in (other, platform.machine()):
        name = f"openai_codex_cli_bin-{version}"
        tag = f"py3-none-musllinux_1_1_{machine}"
        with zipfile.ZipFile(tmp_path / f"{name}-{tag}.whl", "w") as wheel:
            wheel.writestr("codex_cli_bin/bin/codex", machine)
            about = f"Metadata-Version: 2.1\nName: openai-codex-cli-bin\nVersion: {version}\n"
            wheel.writestr(f"{name}.dist-info/METADATA", about)
            wheel.writestr(f"{name}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
            wheel.writestr(f"{name}.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))

    def found(machine, may_install):
        return find_codex(settings, home.cache, machine, may_install=may_install)

    assert found(platform.machine(), True) == (own, version)
    planned, _ = found(other, False)
    assert not planned.program.exists()
    installed, _ = found(other, True)
    assert installed.program.read_text() == other
    with pytest.raises(Refusal, match="no build for a guest on riscv64"):
        found("riscv64", True)
