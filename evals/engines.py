"""Back ends to test on: a Docker engine, a Podman store and the sbx double, each private and thrown away afterwards.

    with engines.started("docker") as engine, rigged() as rig:
        rig.env |= engine.env

None of them reads or changes the user's own engine. `.ci/engines` installs what they need.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from evals.rig import ROOT
from runner.files import remove_tree, write_atomically
from runner.process import wait_until
from runner.units import GIB

ROOTFS = Path(os.environ.get("SANDBOXED_TEST_ROOTFS", "/var/cache/sandboxed/rootfs.tar"))
IMAGE = "localhost/sandboxed-test:latest"
_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_TIMEOUT_S = 170
_PLENTY_OF_MEMORY = 8 * GIB


class Unavailable(Exception):
    """This machine cannot run the back end. The text says what is missing."""


@dataclass(frozen=True)
class Engine:
    name: str
    env: dict[str, str]
    """Variables that make `runner` choose this back end, with this image."""
    image: str | None = None

    def call(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        """Run the back end's own command line, which must succeed."""
        env = {"PATH": _SYSTEM_PATH, "HOME": tempfile.gettempdir(), **self.env}
        done = subprocess.run([self.name, *arguments], env=env, input=stdin, capture_output=True, timeout=_TIMEOUT_S)
        if done.returncode:
            raise RuntimeError(f"{self.name} {arguments} exited with {done.returncode}: {done.stderr.decode()}")
        return done.stdout.decode().strip()


@dataclass(frozen=True, kw_only=True)
class SbxDouble(Engine):
    folder: Path

    def configure(self, **config: object) -> None:
        """Replace its faults, rules and secret. `fixtures/sbx/double/state.py` has the keys."""
        write_atomically(self.folder / "config.json", json.dumps(config).encode(), sync=False)

    def calls(self) -> list[list[str]]:
        return [json.loads(line) for line in (self.folder / "calls.jsonl").read_text().splitlines()]


@contextlib.contextmanager
def bubblewrap() -> Iterator[Engine]:
    yield Engine("bubblewrap", {"RUNNER_BACKEND": "bubblewrap"})


@contextlib.contextmanager
def docker() -> Iterator[Engine]:
    _require("docker", "dockerd", "unshare")
    if os.getuid():
        raise Unavailable("a private Docker engine needs root")
    with _store_folder("docker") as folder, (folder / "log").open("wb") as log:
        (folder / "daemon.json").write_text("{}")
        address = f"unix://{folder}/socket"
        options = ["--host", address, "--iptables=false", "--bridge=none", "--config-file", f"{folder}/daemon.json"]
        options += [f"--{name}={folder}/{name}" for name in ("data-root", "exec-root", "pidfile")]
        # Its own network and its own /run, so that it finds no other containerd and leaves no rule, socket or key.
        private = 'for at in /run /etc/docker; do [ ! -d $at ] || mount -t tmpfs none $at || exit; done; exec "$@"'
        argv = ["unshare", "--net", "--mount", "sh", "-c", private, "sh", "dockerd", *options]
        daemon = subprocess.Popen(argv, env={"PATH": _SYSTEM_PATH}, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            if not wait_until(lambda: b"API listen on" in (folder / "log").read_bytes() or daemon.poll(), 60):
                raise RuntimeError("dockerd did not start in a minute")
            if daemon.poll() is not None:
                raise Unavailable(f"dockerd cannot start here: {(folder / 'log').read_text()[-500:]}")
            with _with_image("docker", {"DOCKER_HOST": address, "DOCKER_CONFIG": str(folder / "client")}) as engine:
                yield engine
        finally:
            _end(daemon)


@contextlib.contextmanager
def podman() -> Iterator[Engine]:
    _require("podman", "runc")
    with _store_folder("podman") as folder:
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\nrunroot = "{folder}/run"\ngraphroot = "{folder}/store"\n'
            f'rootless_storage_path = "{folder}/store"\n[storage.options.overlay]\nskip_mount_home = "true"\n'
        )
        # crun fails on a host with both kinds of cgroups, and Podman's own ulimits need CAP_SYS_RESOURCE.
        (folder / "containers.conf").write_text(
            '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=8192:8192"]\n'
            f'[network]\nnetwork_config_dir = "{folder}/networks"\n'
            f'[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\nlock_type = "file"\n'
            f'tmp_dir = "{folder}/tmp"\n'
            "exit_command_delay = 2\n"  # or the monitor of each remote `exec` outlives the tests by five minutes
        )
        env = {f"CONTAINERS_{key}": str(folder / name) for key, name in _PODMAN_FILES.items()}
        env["DOCKER_HOST"] = f"unix://{folder}/no-docker"
        (folder / "registries.conf").touch()
        if os.getuid():
            (folder / "runtime").mkdir(mode=0o700)
            env["XDG_RUNTIME_DIR"] = str(folder / "runtime")
        try:
            with _with_image("podman", env) as engine:
                yield engine
        finally:
            if os.getuid():  # the layers belong to subordinate ids, and a process keeps their namespace open
                Engine("podman", env).call("rmi", "--all", "--force")
                Engine("podman", env).call("system", "migrate")


@contextlib.contextmanager
def podman_service(local: Engine) -> Iterator[Engine]:
    """The same store through `podman system service`. Podman then acts as its remote client, the only one on a Mac."""
    with _folder("service") as folder, (folder / "log").open("wb") as log:
        address = f"unix://{folder}/socket"
        argv = ["podman", "system", "service", "--time=0", address]
        env = {"PATH": _SYSTEM_PATH, "HOME": str(folder), **local.env}
        service = subprocess.Popen(argv, env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            if not wait_until(lambda: (folder / "socket").exists() or service.poll(), 60) or service.poll():
                raise RuntimeError(f"Podman's service did not start: {(folder / 'log').read_text()[-500:]}")
            yield replace(local, env={**local.env, "CONTAINER_HOST": address})
        finally:
            _end(service)


@contextlib.contextmanager
def sbx_double() -> Iterator[SbxDouble]:
    if not (shutil.which("bwrap", path=_SYSTEM_PATH) and os.path.exists("/usr/bin/python3")):
        raise Unavailable("the sbx double needs the system's bubblewrap and Python")
    import trustme

    with _folder("sbx") as folder:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.private_key_pem.write_to_path(folder / "ca.key")
        env = _as_sbx(folder, [sys.executable, "-ES", str(ROOT / "fixtures/sbx/double"), str(folder)])
        double = SbxDouble("sbx", env, folder=folder)
        try:
            yield double
        finally:
            double.configure()
            for name in double.call("ls", "-q").split():
                double.call("rm", "--force", name)


@contextlib.contextmanager
def sbx() -> Iterator[Engine]:
    """The real one where it is installed, and `SANDBOXED_TEST_SBX_HOME` names a home in which it is signed in."""
    program = shutil.which("sbx")
    home = os.environ.get("SANDBOXED_TEST_SBX_HOME")
    if program and home:
        with _folder("sbx") as folder:
            yield Engine("sbx", _as_sbx(folder, ["env", f"HOME={home}", program]))
    else:
        with sbx_double() as double:
            yield double


def _as_sbx(folder: Path, argv: list[str]) -> dict[str, str]:
    (folder / "bin").mkdir()
    write_atomically(folder / "bin/sbx", f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'.encode(), mode=0o755)
    return {"PATH": f"{folder}/bin:/usr/bin:/bin", "RUNNER_BACKEND": "sbx"}


_PODMAN_FILES = {"CONF": "containers.conf", "STORAGE_CONF": "storage.conf", "REGISTRIES_CONF": "registries.conf"}
_STARTERS: dict[str, Callable[[], contextlib.AbstractContextManager[Engine]]] = {
    "bubblewrap": bubblewrap,
    "sbx": sbx,
    "docker": docker,
    "podman": podman,
}
NAMES = tuple(_STARTERS)


def started(name: str) -> contextlib.AbstractContextManager[Engine]:
    """Entering it raises `Unavailable` where the back end cannot run."""
    return _STARTERS[name]()


def _end(daemon: "subprocess.Popen[bytes]") -> None:
    daemon.terminate()
    try:
        daemon.wait(30)
    except subprocess.TimeoutExpired:
        daemon.kill()
        daemon.wait()


def _require(*programs: str) -> None:
    missing = [program for program in programs if not shutil.which(program, path=_SYSTEM_PATH)]
    if missing or not ROOTFS.is_file():
        raise Unavailable(f"{', '.join(missing) or ROOTFS} is missing; `sudo .ci/engines` installs it")


@contextlib.contextmanager
def _folder(name: str) -> Iterator[Path]:
    # Short, since the engines put Unix sockets deep below it.
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir="/tmp"))
    try:
        yield folder
    finally:
        remove_tree(folder)


@contextlib.contextmanager
def _store_folder(name: str) -> Iterator[Path]:
    """In memory, where there is plenty. Runs sync the disk, and an image that has reached it is slow to remove."""
    with _folder(name) as folder, contextlib.ExitStack() as stack:
        has_room = psutil.virtual_memory().available > _PLENTY_OF_MEMORY
        mount = ["mount", "-t", "tmpfs", "-o", "mode=700", "none", str(folder)]
        if has_room and not os.getuid() and subprocess.run(mount, capture_output=True).returncode == 0:
            stack.callback(lambda: subprocess.run(["umount", "--lazy", folder], check=True))
        yield folder


@contextlib.contextmanager
def _with_image(name: str, env: dict[str, str]) -> Iterator[Engine]:
    engine = Engine(name, {**env, "RUNNER_BACKEND": name, "RUNNER_IMAGE": IMAGE}, IMAGE)
    engine.call("import", ROOTFS, IMAGE)
    try:
        yield engine
    finally:
        if left := engine.call("ps", "--all", "--quiet").split():
            engine.call("rm", "--force", *left)
