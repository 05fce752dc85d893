import pytest

from evals.rig import rigged
from tests.review.desk import Desk


@pytest.fixture(scope="session")
def shared_desk():
    with rigged() as rig:
        yield Desk(rig)


@pytest.fixture
def desk(shared_desk):
    shared_desk.reset()
    return shared_desk
