"""Build a Debian virtual machine, boot it with no network device, and check the runner in each kind of login.

It needs root on x86-64 Linux, with debootstrap, e2fsprogs and qemu-system-x86.
"""

import argparse
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from evals.systemd import image, machine
from evals.systemd.checks import CHECKS, PORT, SUMMARY

_PROGRAMS = ("debootstrap", "mkfs.ext4", "unshare", machine.QEMU)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m evals.systemd", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"default: all of {', '.join(CHECKS)}")
    parser.add_argument("--cache", type=Path, default=user_cache_path("sandboxed-evals"), help="where the disk is kept")
    parser.add_argument("--mirror", help="a Debian mirror; default: debootstrap's")
    parser.add_argument("--emulate", action="store_true", help="do not try KVM")
    options = parser.parse_args()
    if unknown := [name for name in options.checks if name not in CHECKS]:
        parser.error(f"there is no check named {unknown[0]}; choose from {', '.join(CHECKS)}")
    if os.geteuid() or (sys.platform, platform.machine()) != ("linux", "x86_64"):
        parser.error("building the machine needs root, on x86-64 Linux")
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        parser.error(f"{missing[0]} is missing; try: apt install debootstrap e2fsprogs qemu-system-x86")
    cache = options.cache.resolve()
    try:
        system = image.build(cache, options.mirror)
    except subprocess.CalledProcessError as error:
        parser.exit(1, f"the build failed with exit code {error.returncode}, for the reason above\n")
    checks = shlex.join([image.PYTHON, "-m", "evals.systemd.checks", *options.checks])
    # The source is made writable so that Python compiles it only once.
    on_boot = f"mount -o remount,rw /src\nchown -R {image.USER} /src\nexec {checks} >{PORT} 2>&1\n"
    console = cache / "console.log"
    last = ""
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        source = image.source_disk(Path(scratch), on_boot)
        for last in machine.boot(system, source, console, may_use_kvm=not options.emulate):
            print(last, flush=True)
    if not (summary := SUMMARY.fullmatch(last)):
        parser.exit(1, f"the machine stopped before its checks ended; see {console}\n")
    return int(summary["held"] != summary["all"])


if __name__ == "__main__":
    sys.exit(main())
