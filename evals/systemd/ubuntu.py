"""Inside the machine: Ubuntu's restriction of user namespaces, imitated with real AppArmor.

Debian's kernel lacks Ubuntu's switch. So a profile denies the namespaces, and the runner reads the switch from a file.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from evals.systemd.image import PYTHON
from evals.systemd.logins import run

_PROFILES = Path("/etc/apparmor.d")
_SHIPPED = Path("/usr/share/apparmor/extra-profiles/bwrap-userns-restrict")
_SWITCH = Path("/run/ubuntu/kernel/apparmor_restrict_unprivileged_userns")
_RESTRICTED = """
abi <abi/4.0>,
profile restricted flags=(attach_disconnected) {
  deny userns,
  /{**,} rwlkm,
  /** pix,
  capability, network, unix, dbus, signal, ptrace, mount, umount, pivot_root,
}
"""
_MAIN = f"""
from pathlib import Path
from runner.cli import main
from runner.sandbox.bubblewrap import program
program.SYSCTL = Path("{_SWITCH.parents[1]}")
main()
"""
RUNNER = ("aa-exec", "--profile=restricted", "--", PYTHON, "-c", _MAIN)


@contextlib.contextmanager
def imitated(*, ships_profile: bool) -> Iterator[None]:
    """A new installation, without the bubblewrap package."""
    _SWITCH.parent.mkdir(parents=True, exist_ok=True)
    _SWITCH.write_text("1\n")
    (_PROFILES / "restricted").write_text(_RESTRICTED)
    if ships_profile:
        shutil.copy(_SHIPPED, _PROFILES)
    run("dpkg", "--remove", "bubblewrap")
    try:
        run("apparmor_parser", "--replace", *_profile_files())
        yield
    finally:
        for file in _profile_files():
            run("apparmor_parser", "--remove", file, check=False)
            file.unlink()
        if not shutil.which("bwrap"):
            run("apt-get", "install", "-y", "bubblewrap")


def loaded_profiles() -> list[str]:
    return sorted(Path("/sys/kernel/security/apparmor/profiles").read_text().splitlines())


def _profile_files() -> list[Path]:
    return [path for path in _PROFILES.iterdir() if path.is_file()]
