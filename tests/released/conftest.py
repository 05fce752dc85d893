import pytest

from evals.rig import ROOT
from tests.released import archive

FORMATS = sorted((ROOT / "fixtures/stored_runs").glob("format-*"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def stored(request):
    """The folder of each format in turn."""
    return request.param


@pytest.fixture
def restore(rig, stored):
    """Make the rig what it was when a release had written this state."""
    return lambda name, **options: archive.restore(rig, stored / f"{name}.yaml", **options)
