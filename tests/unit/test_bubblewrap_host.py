"""What bubblewrap makes of the host's kernel settings and control groups."""

import os
import resource
import uuid
from pathlib import Path
from unittest.mock import Mock

import pytest

import runner
from runner.sandbox import systemd, this_process
from runner.sandbox.bubblewrap import cgroups, sandbox
from runner.sandbox.bubblewrap.cgroups import plan_groups
from runner.sandbox.bubblewrap.limits import Limiter
from runner.sandbox.bubblewrap.pinning import least_used_cpus
from runner.sandbox.bubblewrap.program import denies_nesting, diagnose
from runner.sandbox.protocol import Limits

SESSION = "user.slice/user-1000.slice/session-3.scope"
APPS = "user.slice/user-1000.slice/user@1000.service/app.slice"
SERVICE = "system.slice/ci.service"
ALL = "cpu memory pids"
LIMITS = Limits(memory=1 << 30, cpus=1)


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
    _cause, fix = diagnose(tmp_path, tmp_path / "no-profile")
    assert remedy in fix


@pytest.mark.parametrize(("is_installed", "remedy"), [(False, "apt install bubblewrap"), (True, "apparmor_parser -r")])
def test_a_shipped_apparmor_profile_is_never_replaced(tmp_path, is_installed, remedy):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    (tmp_path / "shipped").touch()
    if is_installed:
        (tmp_path / "bwrap").touch()
    _cause, fix = diagnose(tmp_path, tmp_path / "shipped", tmp_path / "bwrap")
    [line] = fix.splitlines()
    assert remedy in line


def test_only_the_enforced_strict_profile_denies_a_second_sandbox():
    assert denies_nesting("bwrap//&unpriv_bwrap (enforce)\n")
    assert not any(map(denies_nesting, ["bwrap//&unpriv_bwrap (complain)", "bwrap (unconfined)", "unconfined", ""]))


class Host:
    """A made-up tree of cgroup v2, all of it writable, and a systemd that gives a scope to whoever may have one."""

    def __init__(self, root, monkeypatch):
        self.root = root
        self.marked = set()
        self.become = lambda user: monkeypatch.setattr(os, "geteuid", lambda: user)
        self.become(1000)
        self.group("", enabled=ALL)
        monkeypatch.setattr(os, "listxattr", lambda folder: ["user.delegate"] if folder in self.marked else [])
        monkeypatch.setattr(this_process, "is_the_runners", False)
        monkeypatch.setattr(systemd, "_start_scope", self._start_scope)
        monkeypatch.setattr(cgroups, "own_scope", systemd._OwnScope())

    def group(self, path, *, enabled="", members="", files=None):
        folder = self.root / path
        folder.mkdir(parents=True, exist_ok=True)
        written = {"cgroup.controllers": ALL, "cgroup.subtree_control": enabled, "cgroup.procs": members}
        for name, text in (written | (files or {})).items():
            (folder / name).write_text(text)
        return folder

    def plan_from(self, path, **own):
        self.group(path, **{"members": str(os.getpid()), **own})
        (self.root / "membership").write_text(f"0::/{path}\n")
        return plan_groups("box", LIMITS, self.root, self.root / "membership")

    def _start_scope(self, place):
        # As before systemd 252, which gives users no CPU controller.
        folder = self.group(f"{APPS}/own.scope", enabled="memory pids", files={"cgroup.controllers": "memory pids"})
        self.group(f"{APPS}/own.scope/runner")
        return systemd.Scope("own.scope", folder, -1)


@pytest.fixture
def host(tmp_path, monkeypatch):
    return Host(tmp_path, monkeypatch)


@pytest.mark.parametrize("own", [SESSION, f"{APPS}/terminal.scope"])
def test_a_login_gets_groups_in_a_scope_of_the_runners_with_the_controllers_that_it_has(host, own):
    host.group(APPS, enabled=ALL)
    groups = host.plan_from(own, files={"memory.max": "max\n", "cpu.max": "max 100000\n"})
    assert groups.keys() == {"memory", "processes"}
    groups["memory"].set("memory", LIMITS)
    assert (host.root / APPS / "own.scope/box/memory.max").read_text() == str(1 << 30)


@pytest.mark.parametrize("cap", [{"memory.max": "1000\n"}, {"memory.high": "1000\n"}, {"cpu.max": "5000 100000\n"}])
def test_a_guest_does_not_escape_the_limits_of_the_runners_unit_or_slice(host, cap):
    assert host.plan_from(f"{APPS}/capped.scope", files=cap) == {}
    host.group(f"{APPS}/capped.slice", enabled=ALL, files=cap)
    assert host.plan_from(f"{APPS}/capped.slice/free.scope") == {}


@pytest.mark.parametrize(("user", "own"), [(0, SERVICE), (1001, SESSION)])
def test_no_group_is_made_beside_a_unit_that_is_not_delegated(host, monkeypatch, user, own):
    host.become(user)
    monkeypatch.setattr(this_process, "is_the_runners", True)
    host.group(os.path.dirname(own), enabled=ALL)
    assert host.plan_from(own) == {}
    assert not (host.root / own / "runner").exists()


def test_groups_go_inside_a_delegated_service(host):
    host.become(0)
    service = host.group(SERVICE, enabled=ALL)
    assert host.plan_from(f"{SERVICE}/main") == {}
    host.marked.add(service)
    groups = host.plan_from(f"{SERVICE}/main")
    assert groups.keys() == {"memory", "processes", "cpus"}
    assert {group.folder for group in groups.values()} == {service / "box"}


@pytest.mark.parametrize(
    ("is_the_runners", "others", "is_moved"), [(True, "", True), (False, "", False), (True, "1", False)]
)
def test_only_the_command_moves_itself_and_only_when_alone(host, monkeypatch, is_the_runners, others, is_moved):
    monkeypatch.setattr(this_process, "is_the_runners", is_the_runners)
    leaf = host.group(f"{SERVICE}/runner")
    host.plan_from(SERVICE, members=f"{os.getpid()} {others}")
    assert (leaf / "cgroup.procs").read_text() == (str(os.getpid()) if is_moved else "")


@pytest.mark.parametrize(
    ("script", "is_given"),
    [
        ('for word; do case $word in --unit=*) echo "0::/user.slice/${word#*=}"; esac; done', True),
        (f"echo 0::/{SESSION}", False),
        ("echo Running in a container, ignored.", False),
        (":", False),
        ("exit 1", False),
    ],
)
def test_a_scope_is_believed_only_if_its_process_is_in_it(tmp_path, monkeypatch, script, is_given):
    (tmp_path / "systemd-run").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "systemd-run").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    scope = systemd._start_scope(systemd.Place({"": SESSION}, tmp_path))
    assert bool(scope) is is_given
    if scope:
        os.close(scope.keeper)
        assert scope.folder == tmp_path / "user.slice" / scope.unit


@pytest.mark.parametrize(("moves", "mechanism"), [(True, "cgroup v2"), (False, "polled")])
def test_a_guest_that_systemd_did_not_move_is_polled(host, monkeypatch, moves, mechanism):
    box = host.group("box")
    limiter = Limiter(Limits(memory=1 << 30), {"memory": cgroups.Group(box, 2, systemd.Scope("own", host.root, -1))})
    monkeypatch.setattr(Path, "write_text", Mock(side_effect=PermissionError))  # as from a login session
    monkeypatch.setattr(systemd, "busctl", lambda *_: (box / "cgroup.procs").write_bytes(b"77" if moves else b""))
    monkeypatch.setattr(resource, "prlimit", Mock())
    limiter.admit(77)
    assert limiter.in_force()["memory"].mechanism == mechanism


def test_pinned_guests_spread_over_the_cpus_and_give_them_back(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {2, 3, 5})
    pool = uuid.uuid4().hex
    with least_used_cpus(2, pool) as first:
        with least_used_cpus(2, pool) as second, least_used_cpus(9, pool) as every:
            assert first == {2, 3}
            assert second == {5, 2}
            assert every == {2, 3, 5}
        with least_used_cpus(1, pool) as again:
            assert again == {5}


MEMORY_FILE = """
import mmap, os, time
file = os.memfd_create("data")
for _ in range({mib}):
    os.write(file, bytes(1 << 20))
if {is_mapped}:
    pages = mmap.mmap(file, 0)
    sum(pages[::4096])
time.sleep({seconds})
"""


def test_polling_counts_a_memory_file_once_and_admits_what_it_cannot_see(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path))
    monkeypatch.setattr(sandbox, "plan_groups", lambda *_: {})
    options = {"backend": "bubblewrap", "memory": "96m", "timeout": 60}
    over = runner.execute(MEMORY_FILE.format(mib=128, is_mapped=False, seconds=50), **options)
    assert over.limit_hit == "memory"
    within = runner.execute(MEMORY_FILE.format(mib=64, is_mapped=True, seconds=1.5), **options)
    assert within.status == "success"
    assert within.limits["memory"]["mechanism"] == "polled"
    assert "memory_of_unseen_files" in within.not_enforced
