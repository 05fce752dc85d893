import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def program():
    """Find a real program of this machine's. Only in CI is it a failure to lack one."""

    def find(name):
        if found := shutil.which(name):
            return Path(found).resolve()
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")

    return find


@pytest.fixture
def in_guest(rig):
    """Run one check that must pass, with no agent. Return what it printed, and the record."""

    def run(command, *options, **more):
        done = rig.runner("verify", "--trusted", "--json", "--verify", command, *options, **more)
        record = done.json
        logs = "".join(path.read_text() for path in sorted(Path(record["run_dir"]).glob("*-[0-9].log")))
        assert done.code == 0, (record["reason"], logs)
        return Path(record["run_dir"], "check-1.log").read_text(), record

    return run
