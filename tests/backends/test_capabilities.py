"""A back end is chosen or refused by what it declares."""

import subprocess
import sys

import pytest

from runner.errors import Refusal
from runner.sandbox import backends
from runner.sandbox.bubblewrap import Bubblewrap
from runner.sandbox.protocol import Capabilities, Limits, Requirements
from runner.units import GIB


def requirements(folder, seccomp="default", **more):
    return Requirements(Limits(GIB, seccomp=seccomp), hidden=[], checkout=None, cache=folder / "cache", **more)


@pytest.mark.parametrize(
    ("name", "asked", "message"),
    [
        ("bubblewrap", {"image": "debian"}, "--image does not apply to bubblewrap"),
        ("sbx", {"seccomp": "profile.json"}, "only docker and podman read those"),
        ("podman", {"backend_auth": True}, "--backend-auth needs sbx, since podman stores no secret"),
        ("e2b", {}, "e2b serves only `runner exec`"),
    ],
)
def test_a_back_end_is_refused_what_it_does_not_declare(tmp_path, monkeypatch, name, asked, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refusal, match=message):
        backends.choose(name, requirements(tmp_path, **asked))


def test_the_declaration_decides_and_not_the_name(tmp_path, monkeypatch):
    monkeypatch.setattr(Bubblewrap, "capabilities", Capabilities(runs_images=True))
    assert backends.choose("bubblewrap", requirements(tmp_path, image="debian")).backend == "bubblewrap"


def test_a_snippet_goes_to_a_third_party_only_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("runner.sandbox.e2b.E2B.preflight", lambda *_: pytest.fail("e2b was tried"))
    with pytest.raises(Refusal, match="bubblewrap is not installed"):
        backends.choose(None, requirements(tmp_path, snippet=True))


def test_a_plain_snippet_imports_no_other_back_end_and_no_proxy(tmp_path):
    program = "import sys, runner; runner.execute('true', 'shell'); print(*sys.modules)"
    env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path / "home"), "RUNNER_HOME": str(tmp_path / "state")}
    imported = set(subprocess.check_output([sys.executable, "-c", program], env=env, text=True).split())
    assert "runner.sandbox.bubblewrap" in imported
    assert not imported & {"runner.sandbox.sbx", "runner.sandbox.container", "runner.sandbox.e2b", "h11"}
