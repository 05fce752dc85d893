import os

import pytest
from hypothesis import settings

from evals.rig import rigged

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_home(tmp_path_factory, monkeypatch):
    """Code that runs in the test's own process never finds the real user's login, state or config."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("RUNNER_", "CODEX_", "XDG_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))


@pytest.fixture
def rig():
    with rigged() as made:
        yield made
