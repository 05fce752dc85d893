"""What an agent does in a large folder of a stored environment counts as it would in a plain one."""

import pytest

from evals.aftermath import leftovers
from runner.features.demo.model import Shell, hand_off

pytestmark = pytest.mark.promise(7, 9)
SETUP = (
    "--setup",
    "mkdir -p build/lib build/old; seq 500 | (cd build; xargs touch); echo made | tee build/{lib,old}/made",
)


def is_overlaid(record):
    return any(mount["target"] == "/workspace/build" for sandbox in record["sandboxes"] for mount in sandbox["mounts"])


def test_set_ups_files_that_the_agent_tracks_or_deletes_are_saved_as_it_left_them(rig):
    commit = "git add -f build/1 build/2 build/old/made; git commit -qm Track"
    work = f"{commit}; rm build/2; rm -r build/old; mkdir build/old; git add -f build/lib/made"
    record = rig.start(Shell(work), hand_off("build/1", "build/lib/made"), args=SETUP)
    assert is_overlaid(record)
    assert record["changed_files"] == ["build/1", "build/lib/made"]
    assert rig.git("show", f"{record['branch']}:build/lib/made") == "made"


@pytest.mark.promise(3)
def test_redact_takes_the_login_out_of_an_overlay_too(rig):
    leak = "cp $CODEX_HOME/auth.json a.txt; cp a.txt build/copy.json"
    record = rig.start(Shell(leak), hand_off("a.txt"), args=SETUP)
    assert is_overlaid(record)
    assert rig.runner("recover", record["id"], "--redact").code == 0
    assert list(leftovers(rig)) == []
