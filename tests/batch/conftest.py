"""A real Ray cluster of three nodes, in a network namespace that has nothing but loopback."""

import contextlib
import ctypes
import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from evals.rig import rigged
from runner.process import wait_until

CLONE_NEWNET = 0x40000000
RAY = Path(sys.executable).with_name("ray")
ADDRESS = "127.0.0.1:6379"
# A node sees none of the user's files, and every one of its processes ends with the first.
APART = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
HIDE = 'for folder in repo home state; do mount -t tmpfs none "$0/$folder" || exit; done; exec "$@"'


@contextlib.contextmanager
def only_loopback():
    """For this thread, and every thread and process that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(CLONE_NEWNET):
            pytest.skip(f"no network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


class Cluster:
    address = ADDRESS

    def __init__(self, rig):
        self.rig, self.nodes = rig, {}
        rig.state.mkdir()
        self.settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(rig.folder),
            "RAY_enable_worker_prestart": "0",
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_health_check_period_ms": "1000",
        }
        rig.env |= self.settings

    def start(self, name, *options):
        folder = self.rig.folder / name
        folder.mkdir()
        env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "RUNNER_HOME": str(folder / "state"), **self.settings}
        common = ("--block", "--node-ip-address=127.0.0.1", "--object-store-memory=100000000", "--disable-usage-stats")
        with (folder / "log").open("w") as log:
            self.nodes[name] = subprocess.Popen(
                [*APART, "sh", "-c", HIDE, self.rig.folder, RAY, "start", *common, "--include-log-monitor=0", *options],
                env=env | {"PYTHONUNBUFFERED": "1"}, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )  # fmt: skip

    def await_node(self, name):
        log = self.rig.folder / name / "log"
        wait_until(lambda: "Ray runtime started" in log.read_text() or self.nodes[name].poll() is not None, 150)
        assert "Ray runtime started" in log.read_text(), log.read_text()

    def state_of(self, name):
        return self.rig.folder / name / "state/worker"

    def kill(self, name):
        self.nodes[name].kill()
        self.nodes[name].wait()

    def close(self):
        for name in self.nodes:
            self.kill(name)
            for run in self.state_of(name).glob("private/*"):  # an open run keeps control groups
                for way_out in ((), ("--abandon",)):
                    self.rig.runner("recover", run.name, *way_out, env={"RUNNER_HOME": str(self.state_of(name))})


@pytest.fixture(scope="module")
def cluster():
    with only_loopback(), rigged() as rig, contextlib.closing(Cluster(rig)) as made:
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        made.start("head", "--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false")
        made.await_node("head")
        for name, first_port in (("one", 21000), ("two", 22000)):
            ports = (f"--min-worker-port={first_port}", f"--max-worker-port={first_port + 99}")
            made.start(name, f"--address={ADDRESS}", "--num-cpus=1", "--dashboard-agent-listen-port=0", *ports)
            made.await_node(name)
        yield made
