"""The download caches: who writes them, who sees them, and what they hold."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from evals import engines
from evals.rig import record_of
from runner.features.demo.model import Shell, hand_off
from tests.daily_use.registries import WHEEL, NpmRegistry, PythonIndex

pytestmark = pytest.mark.promise(7)

# Each set-up lists what it finds in a cache, and adds an entry named after the tree that it ran on.
LEAVES_A_MARK = "mkdir -p ~/.cache/pip/http && cd ~/.cache/pip/http && ls && touch $(cat $OLDPWD/a.txt)"
BUILT = "made-up-mark-of-a-build"


def edit(word):
    return Shell(f"echo {word} > a.txt"), hand_off("a.txt")


def marks(rig):
    return {path.name for path in rig.state.glob("cache/downloads/*/.cache/pip/http/*")}


def seen_by(record, log):
    return Path(record["run_dir"], f"{log}-1.log").read_text().split()


@pytest.mark.parametrize("backend", engines.NAMES)
def test_a_result_sees_the_downloads_of_the_base_and_adds_none(rig, started, backend):
    rig.env |= started(backend).env
    record = rig.start(*edit("two"), args=("--setup", LEAVES_A_MARK, "--verify", "true"))
    assert record["outcome"] == "verified"
    assert seen_by(record, "verify-setup") == ["one"]
    assert marks(rig) == {"one"}


def test_only_a_trusted_base_of_the_same_repository_adds_downloads(rig):
    args = ("--setup", LEAVES_A_MARK)
    first = rig.start(*edit("two"), *edit("three"), args=args)
    follow_up = rig.runner("continue", "last", "--json", "More").json
    assert seen_by(follow_up, "setup") == ["one"]
    from_branch = rig.start(*edit("four"), args=(*args, "--base", first["branch"]))
    assert seen_by(from_branch, "setup") == ["one"]
    untrusted = rig.runner("check", "--json", *args, "--verify", "true").json
    assert seen_by(untrusted, "verify-setup") == []
    assert marks(rig) == {"one"}

    rig.commit({"a.txt": "five\n"})
    assert seen_by(rig.runner("prepare", "--trusted", "--json", *args).json, "setup") == ["one"]
    assert marks(rig) == {"one", "five"}
    assert len(list(rig.state.glob("cache/downloads/*"))) == 1
    other = rig.runner("prepare", "--trusted", "--json", *args, cwd=rig.make_repo("other")).json
    assert seen_by(other, "setup") == []


def test_clean_leaves_the_entries_of_a_live_run(rig):
    args = ("--setup", LEAVES_A_MARK)
    rig.runner("prepare", "--trusted", *args)
    rig.commit({"a.txt": "two\n"})
    rig.model.script(Shell("touch ready; until [ -e go ]; do sleep 0.1; done; rm ready go; touch b"), hand_off("b"))
    child = rig.spawn("start", "--trusted", "--json", *args, "--verify", "true", "Task")
    ready = rig.wait_for_file("ready")
    rig.runner("clean")
    ready.with_name("go").touch()
    record = record_of(child)
    assert seen_by(record, "verify-setup") == ["one", "two"]
    assert rig.runner("clean").code == 0
    assert not any(rig.state.glob("cache/*/*"))


def holds_a_build(rig):
    files = [path for path in rig.state.glob("cache/downloads/**/*") if path.is_file()]
    assert files
    return any(BUILT.encode() in path.read_bytes() for path in files)


BACKEND = f"""
import zipfile

def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(folder + "/own-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("own.py", "# {BUILT}\\nprint(%r)" % open("a.txt").read())
        wheel.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1\\n")
        wheel.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("own-1.dist-info/RECORD", "")
    return "own-1-py3-none-any.whl"
"""


def test_uv_downloads_a_wheel_once_and_builds_the_project_anew(rig):
    if not (uv := shutil.which("uv", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")):
        pytest.skip("uv is not installed")
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    rig.commit({"pyproject.toml": system, "backend.py": BACKEND, ".gitignore": "__pycache__\n"})
    with PythonIndex() as index:
        install = f"{uv} pip install --index-url http://127.0.0.1:{index.port}/simple made-up-units ."
        args = ("--ro", uv, "--setup", f"{uv} venv && {install}", "--setup-allow-host", f"127.0.0.1:{index.port}")
        check = ".venv/bin/python -c 'import made_up_units, own' | grep two"
        prepared = rig.runner("prepare", "--trusted", *args)
        assert prepared.code == 0, prepared.out
        index.requests.clear()
        record = rig.start(*edit("two"), args=(*args, "--verify", check))
    assert record["outcome"] == "verified", record["reason"]
    assert f"/{WHEEL}" not in [request.path for request in index.requests]
    assert not holds_a_build(rig)


def test_pip_downloads_a_wheel_once_and_its_built_wheels_are_left_out(rig):
    with PythonIndex() as index:
        source = f"--trusted-host 127.0.0.1 --index-url http://127.0.0.1:{index.port}/simple"
        setup = [
            f"python3 -m venv build && build/bin/pip install {source} made-up-units",
            f"mkdir -p ~/.cache/pip/wheels && echo {BUILT} > ~/.cache/pip/wheels/own.whl",
        ]
        args = (*(f"--setup={command}" for command in setup), "--setup-allow-host", f"127.0.0.1:{index.port}")
        record = rig.start(*edit("two"), args=(*args, "--verify", "build/bin/python -c 'import made_up_units'"))
    assert record["outcome"] == "verified", record["reason"]
    assert [request.path for request in index.requests].count(f"/{WHEEL}") == 1
    assert not holds_a_build(rig)


def test_npm_downloads_a_package_once_and_keeps_no_tarball_of_the_project(rig):
    manifest = json.dumps({"name": "own", "version": "1.0.0", "description": BUILT})
    rig.commit({"lib/package.json": manifest, "package.json": "{}", ".gitignore": "node_modules\n*.tgz\n"})
    with NpmRegistry() as registry:
        options = f"--no-save --no-audit --no-update-notifier --registry http://127.0.0.1:{registry.port}"
        setup = f"npm pack ./lib {options} && npm install {options} made-up-pad ./own-1.0.0.tgz"
        args = ("--setup", setup, "--setup-allow-host", f"127.0.0.1:{registry.port}")
        record = rig.start(*edit("two"), args=(*args, "--verify", "ls node_modules/own node_modules/made-up-pad"))
    assert record["outcome"] == "verified", record["reason"]
    assert [request.path for request in registry.requests].count("/made-up-pad.tgz") == 1
    kept = [path.read_bytes() for path in rig.state.glob("cache/downloads/*/.npm/_cacache/content-v2/*/*/*/*")]
    assert [content for content in kept if content.startswith(b"\x1f\x8b")] == [registry.package]
