"""The guest's file system: an empty root, and bubblewrap's arguments for all that is put into it."""

import contextlib
import fnmatch
import functools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from runner.egress.guest_variables import GUEST_HOSTNAME
from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.sandbox.bubblewrap.toolchains import SYSTEM_ROOTS, Toolchains, system_mounts
from runner.sandbox.protocol import GUEST_HOME, Mount, Spec

if TYPE_CHECKING:
    from runner.models import MountRecord

_GUEST_ID = "1000"

ISOLATION = (
    *("--unshare-all", "--unshare-user", "--uid", _GUEST_ID, "--gid", _GUEST_ID, "--cap-drop", "ALL"),
    # A new session keeps the guest from typing into the user's terminal.
    *("--new-session", "--die-with-parent", "--hostname", GUEST_HOSTNAME),
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp"),
)

# Named one by one: when root starts the sandbox, all of /etc would include /etc/shadow.
_FROM_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "timezone", "os-release"),
    *("protocols", "services", "mime.types", "fonts", "terminfo", "debian_version", "locale.alias"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "crypto-policies"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/ca-trust/extracted"),
    *("python3*", "perl", "java*", "maven/m2.conf", "maven/logging", "php", "R", "chromium.d"),
)
# Taken file by file, so that they can be copied.
_FEW_FILES = ("/etc/ld.so.conf.d", "/etc/maven/logging", "/etc/python3", "/etc/terminfo")
_ETC_FRESH_S = 10

_MADE_IN_ETC = {
    "passwd": (
        "root:x:0:0:root:/root:/bin/sh\n"
        f"guest:x:{_GUEST_ID}:{_GUEST_ID}::{GUEST_HOME}:{{shell}}\n"
        "nobody:x:65534:65534::/:/bin/false\n"
    ),
    "group": f"root:x:0:\nguest:x:{_GUEST_ID}:\nnogroup:x:65534:\n",
    "hosts": f"127.0.0.1 localhost {GUEST_HOSTNAME}\n::1 ip6-localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    # Agents run commands in a login shell, and the system's profile would reset PATH.
    "profile": "",
}


class MemoryOverlay(Mount):
    """A guest's changes to it last for one command, and count towards its memory."""

    def as_record(self) -> "MountRecord":
        return super().as_record().model_copy(update={"mode": "overlay"})


@dataclass
class HostView:
    """What preflight found on the host."""

    program: Path
    tools: Toolchains
    seccomp: Literal["strict", "nesting", "off"]

    @property
    def not_enforced(self) -> list[str]:
        return ["seccomp"] if self.seccomp == "off" else []

    @property
    def shows(self) -> list[Path]:
        return [*(mount.source for mount in (*system_mounts(), *self.tools.mounts)), Path("/etc")]

    def as_json(self) -> dict[str, Any]:
        mounts = [{"source": str(mount.source), "target": mount.target} for mount in self.tools.mounts]
        tools = {**vars(self.tools), "mounts": mounts, "checkout": self.tools.checkout and str(self.tools.checkout)}
        return {"program": str(self.program), "tools": tools, "seccomp": self.seccomp}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "HostView":
        tools = stored["tools"]
        mounts = [Mount(Path(mount["source"]), mount["target"]) for mount in tools["mounts"]]
        found = Toolchains(**{**tools, "mounts": mounts, "checkout": tools["checkout"] and Path(tools["checkout"])})
        return cls(Path(stored["program"]), found, stored["seccomp"])


def system_arguments() -> list[str]:
    arguments = []
    for root in SYSTEM_ROOTS:
        if os.path.islink(root):
            arguments += ["--symlink", os.readlink(root), root]
        elif os.path.isdir(root):
            arguments += ["--ro-bind", root, root]
    return arguments


def tool_mounts(tools: Toolchains, spec: Spec) -> list[Mount]:
    """A file that the user has granted is shown as it is."""
    granted = [mount.target for mount in spec.mounts if not mount.writable]
    made = []
    for number, (target, content) in enumerate(tools.files.items()):
        if not any(map(Path(target).is_relative_to, granted)):
            made.append(Mount(source=spec.folder / f"tool-file-{number}", target=target))
            made[-1].source.write_text(content, encoding="utf-8")
    overlaid = tools.downloads if tools.overlays_downloads else []
    found = [MemoryOverlay(mount.source, mount.target) if mount.target in overlaid else mount for mount in tools.mounts]
    return [*found, *made]


def write_etc(folder: Path, shell: str) -> list[Mount]:
    mounts = []
    for name, content in _MADE_IN_ETC.items():
        mounts.append(Mount(source=folder / name, target=f"/etc/{name}"))
        mounts[-1].source.write_bytes(os.fsencode(content.format(shell=shell)))
    return [*mounts, *_from_etc(os.stat("/etc").st_mtime_ns, int(time.monotonic()) // _ETC_FRESH_S)]


@functools.lru_cache(maxsize=1)
def _from_etc(*_freshness: int) -> list[Mount]:
    """Kept until /etc changes or some seconds pass, for a program that starts one snippet after another."""
    present = os.listdir("/etc")
    names = [name for part in _FROM_ETC for name in (fnmatch.filter(present, part) if "*" in part else [part])]
    found = filter(os.path.exists, (path for name in names for path in _files_of(f"/etc/{name}")))
    return [Mount(source=Path(os.path.realpath(path)), target=path) for path in found]


def _files_of(path: str) -> list[str]:
    if path in _FEW_FILES:
        with contextlib.suppress(OSError):
            return [f"{path}/{name}" for name in os.listdir(path)]
    return [path]


@contextlib.contextmanager
def copied_in(etc: Sequence[Mount], others: Sequence[Mount]) -> Iterator[dict[int, Mount]]:
    """The files of /etc that bubblewrap is to copy into the read-only root, by open descriptor.

    A mount takes many times as long as a copy, and these would be half of a guest's start.
    """
    copies: dict[int, Mount] = {}
    try:
        # A copy cannot be laid over another mount.
        if not any(f"{mount.target}/".startswith("/etc/") for mount in others):
            for mount in (mount for mount in etc if os.path.isfile(mount.source)):
                with contextlib.suppress(PermissionError):
                    copies[os.open(mount.source, os.O_RDONLY)] = mount
        yield copies
    finally:
        for descriptor in copies:
            os.close(descriptor)


def mount_arguments(mounts: Iterable[Mount], links: dict[str, str]) -> list[str]:
    arguments = system_arguments()
    # Parents first, so that a mount inside another one is not covered by it.
    for mount in sorted(mounts, key=lambda mount: mount.target.count("/")):
        if mount.scratch:
            layers = [str(private_folder(mount.scratch / name)) for name in ("upper", "work")]
            arguments += ["--overlay-src", str(mount.source), "--overlay", *layers, mount.target]
        elif isinstance(mount, MemoryOverlay):
            arguments += ["--overlay-src", str(mount.source), "--tmp-overlay", mount.target]
        else:
            arguments += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    for link, destination in links.items():
        arguments += ["--symlink", destination, link]
    return [*arguments, "--remount-ro", "/"]


def checkout_links(tools: Toolchains, spec: Spec, mounts: Iterable[Mount]) -> dict[str, str]:
    """Lead the checkout's host paths to the workspace, so that an editable install imports the guest's own copy."""
    if not tools.checkout:
        return {}
    taken = [Path(mount.target) for mount in mounts]
    names = (entry.name for entry in GuestTree(spec.workspace.source).entries())
    places = {tools.checkout / name: name for name in names if name != ".git"}
    return {
        str(place): f"{spec.workspace.target}/{name}"
        for place, name in places.items()
        if not any(target.is_relative_to(place) or place.is_relative_to(target) for target in taken)
    }
