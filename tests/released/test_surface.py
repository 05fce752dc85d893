"""Every released flag, setting, exit code, JSON field, route and Python name is still there. More may be."""

import pytest

from evals.rig import ROOT
from tests.released.capture_surface import PARTS


@pytest.mark.timeout(600)  # the tour of the commands is some forty of them
@pytest.mark.parametrize("part", PARTS)
def test_all_that_was_released_still_holds(rig, started, part):
    if part == "image":
        rig.env |= started("podman").env
    released = (ROOT / f"fixtures/released_surface/{part}.txt").read_text().splitlines()
    assert released
    broken = sorted(set(released) - set(PARTS[part].facts(rig)))
    assert not broken, "no longer true:\n" + "\n".join(broken)
