"""The options that make a container a sandbox."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from runner.egress.upstream import CA_VARIABLES, system_bundle
from runner.models import StoredModel
from runner.sandbox.container.engine import Engine
from runner.sandbox.protocol import GUEST_HOME, AppliedLimit, Limits, Mount
from runner.sandbox.stdio.launcher import PROXY_VARIABLES

OWNER_LABEL = "sandboxed.owner"
GUEST_ID_UNDER_ROOT = 61000
"""The guest's id when root starts it. No distribution gives it to a user."""
_BUNDLE = "ssl/certs/ca-certificates.crt"
_KEYS_THAT_NEVER_COME = ",".join(f"ctrl-{key}" for key in "_^]zqxvkwgyfubt@" * 2)


class ContainerConfig(StoredModel):
    """What preflight found."""

    engine: Engine
    image: str
    """Its id, since a tag can move during a run."""
    relay_image: str | None = None
    """Where the relay runs, when the guest's image has no Perl."""
    uid: int
    gid: int
    seccomp: str = "default"
    shell: str = "/bin/sh"
    accounts: dict[str, list[str]] = {}
    """The lines of the image's own `passwd` and `group`."""
    musl: bool = False
    lacks_certificates: bool = False
    """The image trusts no authority, so the guest gets the host's."""
    limit_mechanisms: dict[str, str] = Field(default={}, alias="held")
    """The mechanism of each limit that the self-test found in force."""
    not_enforced: list[str] = []

    def limit_values(self, limits: Limits) -> dict[str, float | None]:
        cpus = limits.cpus and min(limits.cpus, self.engine.cpus)  # Docker refuses more than it has
        return {"memory": limits.memory, "processes": limits.processes, "cpus": cpus}

    def limits_in_force(self, limits: Limits) -> dict[str, AppliedLimit]:
        return {
            name: AppliedLimit(value, name in self.limit_mechanisms, self.limit_mechanisms.get(name, "none"))
            for name, value in self.limit_values(limits).items()
        }


def guest_ids() -> tuple[int, int]:
    return (os.getuid(), os.getgid()) if os.getuid() else (GUEST_ID_UNDER_ROOT, GUEST_ID_UNDER_ROOT)


def hardening(config: ContainerConfig) -> list[str]:
    options = ["--interactive", "--pull=never", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    options += [f"--user={config.uid}:{config.gid}", "--log-driver=none", "--no-healthcheck", "--workdir=/"]
    if config.engine.selinux:  # the other way is to relabel the user's own files
        options.append("--security-opt=label=disable")
    if config.engine.is_podman:
        # containers.conf can change each of these defaults.
        options += ["--http-proxy=false", "--pid=private", "--uts=private"]
        if not config.engine.remote_client:  # which has no such option, and never passes its variables on
            options.append("--env-host=false")
        return [*options, "--no-hosts", "--image-volume=ignore"]
    # Docker's client adds the proxies of its config file, passwords included, to every variable that is not given.
    return [*options, *(f"--env={name}=" for name in PROXY_VARIABLES)]


def never_detach(engine: Engine) -> list[str]:
    """Podman would otherwise take Ctrl-P Ctrl-Q in the input as a wish to detach."""
    if not engine.is_podman:
        return []
    # An empty value turns that off. But the remote client refuses one before 5.8, and its `exec` ignores one.
    return [f"--detach-keys={_KEYS_THAT_NEVER_COME if engine.remote_client else ''}"]


def for_guest(config: ContainerConfig, limits: Limits, mounts: Iterable[Mount]) -> list[str]:
    engine = config.engine
    values = config.limit_values(limits)
    options = [*hardening(config), "--network=none", "--ipc=private", "--hostname=sandbox", "--shm-size=1g"]
    options += [f"--tmpfs={folder}:rw,exec,nosuid,nodev,mode=1777" for folder in ("/tmp", "/var/tmp")]
    if config.seccomp != "default":
        options.append(f"--security-opt=seccomp={config.seccomp}")
    if config.lacks_certificates:  # and so the links by which OpenSSL would find them
        options += [f"--env={name}=/etc/{_BUNDLE}" for name in CA_VARIABLES]
    # Either way, the guest's files are the host user's.
    options.append("--userns=keep-id" if engine.is_podman and engine.rootless else "--userns=host")
    flags = {"memory": ("--memory", "--memory-swap"), "processes": ("--pids-limit",), "cpus": ("--cpus",)}
    options += [f"{flag}={values[name]}" for name in engine.controllers if values[name] for flag in flags[name]]
    return [*options, *(f"--mount={_mount_option(mount)}" for mount in mounts)]


def write_etc(config: ContainerConfig, folder: Path) -> list[Mount]:
    """Many tools fail for a user that has no name, when `localhost` has no address, or with no authority to trust."""

    def with_guest(name: str, number: int, entry: str) -> str:
        others = [line for line in config.accounts[name] if line.split(":")[2:3] != [str(number)]]
        return "".join(f"{line}\n" for line in (f"guest:x:{number}:{entry}", *others))

    files = {
        "passwd": with_guest("passwd", config.uid, f"{config.gid}::{GUEST_HOME}:{config.shell}"),
        "group": with_guest("group", config.gid, ""),
        "hosts": "127.0.0.1 localhost sandbox\n::1 ip6-localhost\n",
        # Agents run commands in a login shell, and the system's profile would reset the image's PATH.
        "profile": 'for part in /etc/profile.d/*.sh; do [ ! -r "$part" ] || . "$part"; done; unset part\n',
    }
    if config.lacks_certificates:
        files[_BUNDLE] = system_bundle().decode()
    mounts = [Mount(source=folder / Path(name).name, target=f"/etc/{name}") for name in files]
    for mount, content in zip(mounts, files.values(), strict=True):
        mount.source.write_text(content)
        mount.source.chmod(0o644)
    return mounts


def _mount_option(mount: Mount) -> str:
    """Both engines read it as a line of CSV, so a path may hold a comma, a colon or a quote."""
    fields = [
        "type=bind",
        f"source={mount.source}",
        f"target={mount.target}",
        *([] if mount.writable else ["readonly"]),
    ]
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")
