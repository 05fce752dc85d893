"""What bubblewrap makes of the host's kernel settings and control groups."""

import pytest

from runner.sandbox.bubblewrap.cgroups import plan_groups
from runner.sandbox.bubblewrap.program import diagnose
from runner.sandbox.protocol import Limits


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "profile bwrap /usr/bin/bwrap"),
        ("kernel/osrelease", "4.4.0-19041-Microsoft", "wsl --set-version"),
        ("user/max_user_namespaces", "0", "sysctl"),
    ],
)
def test_a_host_that_denies_namespaces_gets_a_remedy_to_paste(tmp_path, setting, value, remedy):
    (tmp_path / setting).parent.mkdir()
    (tmp_path / setting).write_text(value)
    _cause, fix = diagnose(tmp_path)
    assert remedy in fix


def test_cgroup_v2_groups_go_beside_our_own_and_take_only_delegated_controllers(tmp_path):
    (tmp_path / "app/own").mkdir(parents=True)
    for folder, controllers in (("app", "memory pids"), ("app/own", "")):
        (tmp_path / folder / "cgroup.procs").touch()
        (tmp_path / folder / "cgroup.subtree_control").write_text(controllers)
    (tmp_path / "membership").write_text("0::/app/own\n")
    limits = Limits(memory=1 << 30, cpus=1)
    groups = plan_groups("box", limits, tmp_path, tmp_path / "membership")
    assert groups.keys() == {"memory", "processes"}
    groups["memory"].set("memory", limits)
    assert (tmp_path / "app/box/memory.max").read_text() == str(1 << 30)
