"""Building the virtual machine's two disks: Debian with the runner's dependencies, and this checkout."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).parents[2]
USER = "dev"
PYTHON = "/opt/venv/bin/python"

# Debian 13 is the first whose kernel and AppArmor know the `userns` rule.
_SUITE = "trixie"
_PYTHON_VERSION = "3.13"
_PACKAGES = (
    "systemd systemd-sysv udev dbus dbus-user-session libpam-systemd polkitd apparmor openssh-server sudo "
    "git python3 python3-venv ca-certificates apparmor-profiles linux-image-cloud-amd64"
)
_INSTALL = f"""
mount -t proc proc /proc
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
mkdir -p /etc/initramfs-tools/conf.d
echo MODULES=list >/etc/initramfs-tools/conf.d/few
printf '%s\\n' virtio_pci virtio_blk virtio_console ext4 >/etc/initramfs-tools/modules
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \\
    -o Dpkg::Options::=--force-confold -o Dpkg::Options::=--force-unsafe-io {_PACKAGES}
apt-get clean
# Its package stays in apt's cache, so that it can be removed, and installed again with no network.
apt-get install -y --no-install-recommends bubblewrap
python3 -m venv --without-pip /opt/venv
"""
_CONFIGURE = f"""
# Loading the stock profiles would take most of an emulated boot.
mkdir /etc/apparmor.stock
find /etc/apparmor.d -maxdepth 1 -type f -exec mv -t /etc/apparmor.stock {{}} +
systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service getty.target

useradd --create-home --shell /bin/bash --password '*' {USER}
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
install -D -m 644 /root/.ssh/id_ed25519.pub /home/{USER}/.ssh/authorized_keys
cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
echo '{USER} ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/{USER}
echo sandboxed >/etc/hostname
echo '127.0.0.1 localhost sandboxed' >/etc/hosts
: >/etc/resolv.conf

mkdir /src
echo '/dev/vdb /src ext4 ro 0 0' >/etc/fstab
echo /src >/opt/venv/lib/python{_PYTHON_VERSION}/site-packages/src.pth
{PYTHON} -m compileall -q /opt/venv/lib >/dev/null || true

cat >/etc/systemd/system/checks.service <<END
[Unit]
After=ssh.service systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
ExecStart=/bin/sh /src/on-boot
StandardOutput=journal+console
[Install]
WantedBy=multi-user.target
END
systemctl enable checks.service
"""


@dataclass(frozen=True)
class Image:
    folder: Path

    @property
    def disk(self) -> Path:
        return self.folder / "root.img"

    @property
    def kernel(self) -> Path:
        return self.folder / "vmlinuz"

    @property
    def initrd(self) -> Path:
        return self.folder / "initrd.img"


def build(cache: Path, mirror: str | None) -> Image:
    """The system's disk, which is built again only when its recipe or a pinned dependency changes."""
    requirements = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = PROJECT / "constraints.txt"
    recipe = "\n".join([_SUITE, _INSTALL, _CONFIGURE, *requirements, pins.read_text()])
    image = Image(cache / hashlib.sha256(recipe.encode()).hexdigest()[:12])
    if image.disk.exists():
        return image
    image.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        root = Path(scratch, "root")
        # With mounts of its own, a build that is killed leaves none behind.
        _run("unshare", "--mount", "debootstrap", "--variant=minbase", _SUITE, root, *([mirror] if mirror else []))
        _run_inside(root, _INSTALL)
        site = root / f"opt/venv/lib/python{_PYTHON_VERSION}/site-packages"
        wheels = ["--python-version", _PYTHON_VERSION, "--only-binary", ":all:", "--no-compile", f"--target={site}"]
        _run(sys.executable, "-m", "pip", "install", "--quiet", *wheels, "--constraint", pins, *requirements)
        _run_inside(root, _CONFIGURE)
        shutil.copy(next(root.glob("boot/vmlinuz-*")), image.kernel)
        shutil.copy(next(root.glob("boot/initrd.img-*")), image.initrd)
        _make_disk(root, Path(scratch, "root.img"), "4G").rename(image.disk)
    return image


def source_disk(folder: Path, on_boot: str) -> Path:
    """A disk with this checkout as it stands, and the script that the machine runs once it is up."""
    tree = folder / "src"
    left_out = shutil.ignore_patterns("__pycache__", "results")
    for name in ("runner", "evals", "fixtures", "schemas", "skill"):
        shutil.copytree(PROJECT / name, tree / name, symlinks=True, ignore=left_out)
    (tree / "on-boot").write_text(on_boot)
    return _make_disk(tree, folder / "src.img", "128M")


def _make_disk(tree: Path, disk: Path, size: str) -> Path:
    _run("mkfs.ext4", "-q", "-d", tree, disk, size)
    return disk


def _run_inside(root: Path, script: str) -> None:
    _run("unshare", "--mount", "chroot", root, "/usr/bin/env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script)


def _run(*argv: str | Path) -> None:
    subprocess.run(argv, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)
