import contextlib
import os

import pytest

from evals import engines


@pytest.fixture(scope="session")
def started():
    """Start an engine once for all tests of this process."""
    running = {}
    with contextlib.ExitStack() as stack:

        def start(name):
            if name not in running:
                try:
                    running[name] = stack.enter_context(engines.started(name))
                except engines.Unavailable as missing:
                    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name}: {missing}")
            return running[name]

        yield start


@pytest.fixture(params=engines.NAMES)
def engine(request, started, monkeypatch):
    """Each back end in turn, for code that runs in the test's own process too."""
    running = started(request.param)
    for name, value in running.env.items():
        monkeypatch.setenv(name, value)
    if isinstance(running, engines.SbxDouble):
        monkeypatch.setattr("runner.sandbox.sbx.owned.LATE_CREATION_S", 0.1)
    return running


@pytest.fixture
def rig(rig, engine):
    rig.env |= engine.env
    return rig


@pytest.fixture
def sandboxes_left(engine):
    """What the engine itself lists, beyond what it had before the test."""

    def listed():
        listing = {"bubblewrap": None, "sbx": ["ls", "-q"]}.get(engine.name, ["ps", "--all", "--quiet"])
        return set(engine.call(*listing).split()) if listing else set()

    before = listed()
    return lambda: sorted(listed() - before)
