import os
import shutil

import pytest


@pytest.fixture
def needs():
    """Skip where a program is missing, except in CI."""

    def require(*programs):
        if missing := [program for program in programs if not shutil.which(program, path="/usr/bin:/bin")]:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{', '.join(missing)} is not installed")

    return require


@pytest.fixture
def on_engine(rig, started):
    """Move the rig to a back end. The result lists the sandboxes that its engine has gained since."""

    def choose(name):
        engine = started(name)
        rig.env |= engine.env

        def listed():
            listing = {"bubblewrap": None, "sbx": ["ls", "-q"]}.get(name, ["ps", "--all", "--quiet"])
            return set(engine.call(*listing).split()) if listing else set()

        before = listed()
        return lambda: sorted(listed() - before)

    return choose
