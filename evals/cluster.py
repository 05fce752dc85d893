"""A real Ray cluster of three nodes, in a network namespace that has nothing but loopback. It needs root."""

import contextlib
import ctypes
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from evals.rig import Rig, rigged
from runner.process import wait_until

WORKERS = ("one", "two")
_CLONE_NEWNET = 0x40000000
_RAY = Path(sys.executable).with_name("ray")
# A node sees none of the user's files. All its processes end with the first, which ends with whoever started it.
_APART = ("setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_HIDE = 'for folder in repo home state; do mount -t tmpfs none "$0/$folder" || exit; done; exec "$@"'
_EVERY_NODE = (
    *("--block", "--node-ip-address=127.0.0.1", "--object-store-memory=100000000"),
    *("--disable-usage-stats", "--include-log-monitor=false"),
)


class Cluster:
    address = "127.0.0.1:6379"

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self._nodes: dict[str, subprocess.Popen[bytes]] = {}
        self._settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(rig.folder),
            "RAY_enable_worker_prestart": "0",
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_health_check_period_ms": "1000",
        }
        # With this, a driver takes loopback for its own address. The nodes refuse it.
        rig.env |= self._settings | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        rig.state.mkdir()

    def start(self, name: str, *options: str) -> None:
        folder = self.rig.folder / name
        folder.mkdir()
        own = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "RUNNER_HOME": str(folder / "state")}
        with (log := folder / "log").open("w") as stream:
            node = self._nodes[name] = subprocess.Popen(
                [*_APART, "sh", "-c", _HIDE, self.rig.folder, _RAY, "start", *_EVERY_NODE, *options],
                env=own | self._settings | {"PYTHONUNBUFFERED": "1"},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
            )
        wait_until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None, 150)
        assert "Ray runtime started" in log.read_text(), log.read_text()

    def state_of(self, name: str) -> Path:
        return self.rig.folder / name / "state/worker"

    def kill(self, name: str) -> None:
        self._nodes[name].kill()
        self._nodes[name].wait()

    def close(self) -> None:
        for name in self._nodes:
            self.kill(name)
            for run in self.state_of(name).glob("private/*"):  # an open run keeps control groups
                for way_out in ((), ("--abandon",)):
                    self.rig.runner("recover", run.name, *way_out, env={"RUNNER_HOME": str(self.state_of(name))})


@contextlib.contextmanager
def three_nodes() -> Iterator[Cluster]:
    """A head that takes no work, as the user's machine would be, and two workers of one CPU each."""
    with _only_loopback(), rigged() as rig, contextlib.closing(Cluster(rig)) as cluster:
        cluster.start("head", "--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false")
        for name, first_port in zip(WORKERS, (21000, 22000), strict=True):
            ports = (f"--min-worker-port={first_port}", f"--max-worker-port={first_port + 99}")
            cluster.start(
                name, f"--address={cluster.address}", "--num-cpus=1", "--dashboard-agent-listen-port=0", *ports
            )
        yield cluster


@contextlib.contextmanager
def _only_loopback() -> Iterator[None]:
    """For this thread and all that it starts. Ray looks up the route to a public address, and must find none."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(_CLONE_NEWNET):
            raise PermissionError(f"no network namespace could be made: {os.strerror(ctypes.get_errno())}")
        try:
            assert [name for _, name in socket.if_nameindex()] == ["lo"]
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            libc.setns(outside.fileno(), _CLONE_NEWNET)
