import pytest

from runner.api import Runner
from runner.features.skill.delegation import plan_delegation
from runner.preflight.project import Project
from runner.store.home import Home


@pytest.fixture
def trust(rig):
    return lambda folder=rig.repo: Project.at(folder).grant(Home.at(rig.state))


@pytest.fixture
def plan(rig, trust, monkeypatch):
    """Plan a delegation in this process, in a repository that is trusted."""
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    trust()

    def planned(task="Do it", *, cwd=rig.repo, **options):
        defaults = {"task_file": None, "base": None, "include_dirty": False, "checks": ()}
        return plan_delegation(Runner(repo=cwd, home=rig.state), task=task, **defaults | options)

    return planned
