"""Finding a bubblewrap that really starts here, and saying what to do when none does."""

import os
import shutil
from pathlib import Path

from runner.errors import Refusal, RunnerError, describe
from runner.process import capture
from runner.sandbox.bubblewrap.root import ISOLATION, system_arguments
from runner.text import one_line

SYSCTL = Path("/proc/sys")
_SYSTEM_PROGRAM = Path("/usr/bin/bwrap")
# Ubuntu 25.04 and later have it. It lets bubblewrap make namespaces, and denies every capability to what runs in them.
_SHIPPED_PROFILE = Path("/etc/apparmor.d/bwrap-userns-restrict")
_APPARMOR_FIX = """allow bubblewrap alone to make user namespaces:
sudo apt install bubblewrap
sudo tee /etc/apparmor.d/bwrap >/dev/null <<'END'
abi <abi/4.0>,
profile bwrap /usr/bin/bwrap flags=(unconfined) {
  userns,
}
END
sudo apparmor_parser -r /etc/apparmor.d/bwrap"""


def find_working(bundled_tools: Path | None) -> tuple[Path, str]:
    """The program and its version. The system's goes first, since AppArmor profiles go by path."""
    on_path = shutil.which("bwrap")
    shadowed = on_path and shutil.which(str(_SYSTEM_PROGRAM))  # as by Homebrew's or conda's, which no profile covers
    bundled = bundled_tools and shutil.which("bwrap", path=bundled_tools)
    candidates = dict.fromkeys([on_path, shadowed, bundled])
    failures = []
    for program in (Path(found) for found in candidates if found):
        try:
            started = capture([program, *ISOLATION, *system_arguments(), "/bin/sh", "-c", ":"], timeout=10, env={})
            if started.returncode == 0:
                version = capture([program, "--version"], timeout=10, env={}).stdout.decode(errors="replace")
                return program, one_line(version.removeprefix("bubblewrap"))
            failures.append(started.stderr.decode(errors="replace"))
        except (OSError, RunnerError) as error:
            failures.append(describe(error))
    if not failures:
        raise Refusal("no_sandbox", "bubblewrap is not installed", "install your system's bubblewrap package")
    cause, fix = diagnose(SYSCTL)
    raise Refusal("no_sandbox", f"bubblewrap cannot start: {cause} ({one_line(failures[0])})", fix)


def require_nesting(program: Path) -> None:
    """For an agent whose own sandbox is to start in the guest. Its own error would blame a kernel setting."""
    argv: list[str | Path] = [program, *ISOLATION, *system_arguments(), "/bin/sh", "-c", "cat /proc/self/attr/current"]
    if denies_nesting(capture(argv, timeout=10, env={}).stdout.decode(errors="replace")):
        message = "AppArmor's profile for bubblewrap lets no second sandbox start inside a guest"
        raise Refusal("no_inner_sandbox", message, "use --posture outer")


def denies_nesting(apparmor_label: str) -> bool:
    return "unpriv_bwrap" in apparmor_label and "(enforce)" in apparmor_label


def diagnose(sysctl: Path, profile: Path = _SHIPPED_PROFILE, program: Path = _SYSTEM_PROGRAM) -> tuple[str, str]:
    """The likeliest cause, and a remedy to paste. The runner itself changes no system setting."""

    def setting(name: str) -> str:
        try:
            return (sysctl / name).read_text().strip()
        except OSError:
            return ""

    if setting("kernel/osrelease").endswith("-Microsoft"):
        return "WSL 1 has no namespaces", "in Windows, run: wsl --set-version DISTRIBUTION 2"
    if setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        # Ours has the shipped profile's name, so it would replace that stricter one for every program.
        with_profile = f"sudo apparmor_parser -r {profile}" if program.exists() else "sudo apt install bubblewrap"
        return "AppArmor denies user namespaces", with_profile if profile.exists() else _APPARMOR_FIX
    if setting("kernel/unprivileged_userns_clone") == "0":
        return "user namespaces are turned off", "sudo sysctl kernel.unprivileged_userns_clone=1"
    if setting("user/max_user_namespaces") == "0":
        return "user namespaces are turned off", "sudo sysctl user.max_user_namespaces=15000"
    if os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"):
        return "this container forbids namespaces", "run the runner on the host, or in a virtual machine"
    return "this host does not allow its namespaces", "run the runner in a Linux virtual machine that allows them"
