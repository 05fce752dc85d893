import os

import pytest

from fixtures.e2b.double import Double


@pytest.fixture(autouse=True)
def state(no_real_home, tmp_path, monkeypatch):
    """The state folder for calls in the test's own process, whose guests get the system's programs."""
    for name in list(os.environ):
        if name.startswith("E2B_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("RUNNER_BACKEND", "bubblewrap")
    return tmp_path / "state"


@pytest.fixture
def e2b(state, tmp_path, monkeypatch):
    with Double(tmp_path / "e2b") as double:
        double.env["RUNNER_BACKEND"] = "e2b"
        for name, value in double.env.items():
            monkeypatch.setenv(name, value)
        yield double


@pytest.fixture
def backend(request, started, state, monkeypatch):
    """The back end that the test names. Afterwards nothing that a snippet owned may be left."""
    if request.param == "e2b":
        double = request.getfixturevalue("e2b")
        yield double
        assert not double.machines
    else:
        engine = started(request.param)
        for name, value in engine.env.items():
            monkeypatch.setenv(name, value)
        yield engine
        assert not engine.image or not engine.call("ps", "--all", "--quiet")
    assert not list(state.glob("snippets/open/*"))
