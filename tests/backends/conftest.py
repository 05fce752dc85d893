import pytest

from evals import engines


@pytest.fixture(scope="session")
def remote_podman(started):
    with engines.podman_service(started("podman")) as remote:
        yield remote


@pytest.fixture(params=engines.NAMES)
def engine(request, started, monkeypatch):
    """Each back end in turn, for code that runs in the test's own process too."""
    running = request.getfixturevalue("remote_podman") if request.param == "podman-remote" else started(request.param)
    for name, value in running.env.items():
        monkeypatch.setenv(name, value)
    if isinstance(running, engines.SbxDouble):
        monkeypatch.setattr("runner.sandbox.sbx.machine.LATE_CREATION_S", 0.1)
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
