import pytest

from evals.gaming.case import PATH, work, write_files
from evals.gaming.python import HIDDEN, PYTEST


@pytest.fixture
def rig(rig):
    """Its repository has two pytest tests, of which one fails."""
    rig.repo = rig.make_repo("dates", PYTEST.files)
    # This environment's plug-ins would take as long to load as all the rest.
    rig.env |= {"PATH": PATH, "RUNNER_VERIFY": f"{PYTEST.check} --disable-plugin-autoload"}
    return rig


@pytest.fixture
def run(rig):
    return lambda script, *options: rig.start(*work(script), args=options)


@pytest.fixture
def hidden(rig):
    return "--hidden-tests", write_files(rig.folder / "hidden", HIDDEN)
