"""Finding Claude Code, and installing it with the real npm from a registry on loopback."""

import io
import json
import os
import shutil
import tarfile
from pathlib import Path
from urllib.parse import unquote

import pytest

from evals.programs import pinned
from runner.agents.claude.install import find_claude
from runner.agents.claude.locate import TESTED_VERSION, locate, runs_on
from runner.agents.programs import NPM_MACHINES, host_machine
from runner.config.settings import Settings
from runner.errors import Refusal
from runner.features.demo.loopback import LoopbackServer, Reply

SCRIPT = b'#!/bin/sh\necho "9.8.7 (Claude Code)"\n'
PACKAGE = "@anthropic-ai/claude-code-linux-arm64-musl"
MANIFEST = {"name": PACKAGE, "version": "9.8.7", "os": ["linux"], "cpu": ["arm64"], "libc": ["musl"]}


class Registry(LoopbackServer):
    def answer(self, request):
        if unquote(request.path) == f"/{PACKAGE}":
            version = MANIFEST | {"dist": {"tarball": f"http://127.0.0.1:{self.port}/build.tgz"}}
            return Reply.of(200, {"name": PACKAGE, "versions": {"9.8.7": version}})
        if request.path != "/build.tgz":
            return Reply(404)
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
            for name, content in (("package.json", json.dumps(MANIFEST).encode()), ("claude", SCRIPT)):
                entry = tarfile.TarInfo(f"package/{name}")
                entry.size = len(content)
                entry.mode = 0o755
                archive.addfile(entry, io.BytesIO(content))
        return Reply(200, data.getvalue())


def program_at(path, content=SCRIPT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return path


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_the_guests_build_is_installed_once_from_the_users_own_registry(tmp_path, monkeypatch):
    def find(version, may_install=True):
        settings = Settings(claude_version=version)
        return find_claude(settings, tmp_path / "cache", "aarch64", musl=True, may_install=may_install)

    for name in [name for name in os.environ if name.lower().startswith("npm_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    with Registry() as users, Registry() as projects:
        (Path.home() / ".npmrc").write_text(f"registry=http://127.0.0.1:{users.port}/\nupdate-notifier=false\n")
        (tmp_path / "package.json").write_text("{}")
        (tmp_path / ".npmrc").write_text(f"@anthropic-ai:registry=http://127.0.0.1:{projects.port}/\n")
        program, _ = find("9.8.7", may_install=False)
        assert (program.exists(), users.requests) == (False, [])
        assert find("9.8.7") == (program, "9.8.7")
        assert program.read_bytes() == SCRIPT
        assert os.access(program, os.X_OK)
        users.requests.clear()
        assert find("9.8.7") == (program, "9.8.7")
        assert users.requests == []
        with pytest.raises(Refusal, match=r"Claude Code 1\.0\.0 could not be installed: .*No matching version"):
            find("1.0.0")
        assert projects.requests == []
    assert [path for path in program.parent.parent.iterdir() if path.is_dir()] == [program.parent]


def test_a_guest_that_needs_another_build_is_told_how_to_get_it(tmp_path):
    def find(*, musl):
        return find_claude(Settings(claude=str(real)), tmp_path, host_machine(), musl=musl, may_install=True)

    real = pinned("claude").resolve()
    assert find(musl=False) == (real, TESTED_VERSION)
    assert not runs_on(real, "riscv64", musl=False)
    with pytest.raises(Refusal, match=r"the guest needs Claude Code's linux-\w+-musl build") as refused:
        find(musl=True)
    assert f"--claude-version {TESTED_VERSION}" in refused.value.fix
    cached = program_at(tmp_path / f"claude/{TESTED_VERSION}-linux-{NPM_MACHINES[host_machine()]}-musl/claude")
    assert find(musl=True) == (cached, TESTED_VERSION)


def test_the_native_program_is_found_behind_npms_and_pnpms_launchers(tmp_path, monkeypatch):
    scope = tmp_path / "node_modules/@anthropic-ai"
    stub = program_at(scope / "claude-code/bin/claude.exe", b"echo 'not installed'\n")
    (tmp_path / "claude").symlink_to(stub)
    shim = b'#!/bin/sh\nexec "$basedir/../node_modules/@anthropic-ai/claude-code/bin/claude.exe" "$@"\n'
    pnpm = program_at(tmp_path / "pnpm/claude", shim)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refusal, match="no native build beside it"):
        locate(None)
    native = program_at(scope / f"claude-code-linux-{NPM_MACHINES[host_machine()]}/claude")
    assert locate(None) == locate(str(pnpm)) == native

    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    with pytest.raises(Refusal, match="Claude Code is not installed"):
        find_claude(Settings(), tmp_path, None, musl=False, may_install=True)
