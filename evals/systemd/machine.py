"""Booting the virtual machine. It has no network device, and nothing that it writes is kept."""

import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from evals.systemd.image import Image
from runner.process import wait_until

QEMU = "qemu-system-x86_64"
_KVM = ["-accel", "kvm", "-cpu", "host"]
_EMULATED = ["-accel", "tcg", "-cpu", "Nehalem"]
# An emulator pays dearly for each change of page tables, and translates a program again at each new address.
_KERNEL_OPTIONS = "root=/dev/vda rw quiet mitigations=off norandmaps init_on_alloc=0"
_KVM_BOOT_S = 30
_DEADLINE_S = 3 * 3600


def boot(system: Image, source: Path, console: Path, *, may_use_kvm: bool) -> Iterator[str]:
    """Each line that the machine writes to its port, until it turns itself off."""
    has_kvm = may_use_kvm and _kvm_boots(system, console)
    yield f"booting {'with KVM' if has_kvm else 'without KVM, which takes some minutes'}"
    argv = _arguments(system, console, _KVM if has_kvm else _EMULATED, _KERNEL_OPTIONS)
    for disk in (system.disk, source):
        argv += ["-drive", f"file={str(disk).replace(',', ',,')},format=raw,if=virtio,snapshot=on"]
    argv += [
        "-device",
        "virtio-serial",
        "-chardev",
        "stdio,id=out",
        "-device",
        "virtserialport,chardev=out,name=checks",
    ]
    # qemu closes the port when its input ends, so that is a pipe which stays open.
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, errors="replace") as qemu:
        deadline = threading.Timer(_DEADLINE_S, qemu.kill)
        deadline.start()
        try:
            assert qemu.stdout
            yield from (line.rstrip("\n") for line in qemu.stdout)
        finally:
            deadline.cancel()
            qemu.kill()


def _kvm_boots(system: Image, console: Path) -> bool:
    """Inside another virtual machine, qemu can accept KVM and still get no kernel started."""
    console.write_bytes(b"")

    def has_booted() -> bool:
        return b"Run /init" in console.read_bytes()

    argv = _arguments(system, console, _KVM, "")
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as qemu:
        try:
            wait_until(lambda: has_booted() or qemu.poll() is not None, _KVM_BOOT_S)
        finally:
            qemu.kill()
    return has_booted()


def _arguments(system: Image, console: Path, processor: list[str], kernel_options: str) -> list[str]:
    return [
        *(QEMU, *processor, "-smp", "2", "-m", "3072", "-nodefaults", "-nic", "none", "-display", "none"),
        *("-no-reboot", "-serial", f"file:{console}", "-kernel", str(system.kernel), "-initrd", str(system.initrd)),
        *("-append", f"console=ttyS0 panic=-1 {kernel_options}"),
    ]
