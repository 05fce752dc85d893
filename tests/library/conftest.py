import os

import pytest

import runner
from runner.features.demo.loopback import LoopbackServer, Reply


@pytest.fixture
def library(rig, monkeypatch):
    """A `Runner` for the rig's repository. This process has the rig's environment, but not its folder or its home."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in rig.env.items():
        if name != "RUNNER_HOME":
            monkeypatch.setenv(name, value)
    monkeypatch.chdir(rig.folder)
    return runner.Runner(repo=rig.repo, home=rig.state)


@pytest.fixture
def receiver_that_refuses():
    class Refusing(LoopbackServer):
        def answer(self, request):
            return Reply(404)

    with Refusing() as server:
        yield f"http://127.0.0.1:{server.port}/hook"
