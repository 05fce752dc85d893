"""The default system call filter, as the classic BPF program that bubblewrap's `--seccomp` takes.

It closes the parts of the kernel that no build needs, and that namespaces do not divide or exploits commonly use.
It is assembled here, since libseccomp is not on every host, and loading it takes longer than starting a guest.
"""

import errno
import functools
import os
import struct

# The kernel's name for each architecture, and its column in the tables of call numbers.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
DENIED = {
    "acct": (163, 89),
    "add_key": (248, 217),
    "bpf": (321, 280),
    "clock_settime": (227, 112),
    "delete_module": (176, 106),
    "finit_module": (313, 273),
    "init_module": (175, 105),
    "ioperm": (173, None),
    "iopl": (172, None),
    "kexec_file_load": (320, 294),
    "kexec_load": (246, 104),
    "keyctl": (250, 219),
    "open_by_handle_at": (304, 265),
    "perf_event_open": (298, 241),
    "quotactl": (179, 60),
    "quotactl_fd": (443, 443),
    "reboot": (169, 142),
    "request_key": (249, 218),
    "settimeofday": (164, 170),
    "swapoff": (168, 225),
    "swapon": (167, 224),
    "syslog": (103, 116),
    "userfaultfd": (323, 282),
    "vhangup": (153, 58),
}
# These look as an older kernel's would, so that runtimes fall back to the older calls.
ABSENT = {"io_uring_setup": (425, 425), "io_uring_enter": (426, 426), "io_uring_register": (427, 427)}
BY_ARGUMENT = {"ioctl": (16, 29), "socket": (41, 198), "clone": (56, 220), "unshare": (272, 97), "clone3": (435, 435)}

_TYPING_IOCTLS = (0x5412, 0x541C)  # TIOCSTI and TIOCLINUX
_FAMILIES = (38, 40)  # AF_ALG, and AF_VSOCK, which reaches a VM's host from any network namespace
_CLONE_NEWUSER = 0x10000000
_X32 = 0x40000000

_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_IF_ANY_BIT = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_FAIL = 0x00050000
_KILL = 0x80000000
_NUMBER_AT = 0
_MACHINE_AT = 4
_ARGUMENTS_AT = 16


def is_available() -> bool:
    return os.uname().machine in _MACHINES and os.path.exists("/proc/sys/kernel/seccomp")


@functools.cache
def program(*, nesting: bool, machine: str | None = None) -> bytes:
    """With ``nesting`` a guest may make user namespaces, as an agent's own sandbox, browsers and Bazel do."""
    identity, column = _MACHINES[machine or os.uname().machine]
    number = {name: numbers[column] for name, numbers in BY_ARGUMENT.items()}
    # Another architecture's calls, such as 32-bit ones, have other numbers, and would pass every rule.
    steps = [_step(_LOAD, _MACHINE_AT), _step(_IF_EQUAL, identity, 1, 0), _step(_RETURN, _KILL)]
    steps += [_step(_LOAD, _NUMBER_AT), *_fail(_IF_AT_LEAST, _X32, errno.ENOSYS)]
    for table, error in ((DENIED, errno.EPERM), (ABSENT, errno.ENOSYS)):
        for call in filter(None, (numbers[column] for numbers in table.values())):
            steps += _fail(_IF_EQUAL, call, error)
    steps += _by_argument(number["ioctl"], 1, _IF_EQUAL, _TYPING_IOCTLS, errno.EPERM)
    steps += _by_argument(number["socket"], 0, _IF_EQUAL, _FAMILIES, errno.EPERM)
    if not nesting:
        steps += _fail(_IF_EQUAL, number["clone3"], errno.ENOSYS)  # its flags are in memory, which no filter can read
        for name in ("clone", "unshare"):
            steps += _by_argument(number[name], 0, _IF_ANY_BIT, (_CLONE_NEWUSER,), errno.EPERM)
    return b"".join([*steps, _step(_RETURN, _ALLOW)])


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", operation, skip_if_true, skip_if_false, value)


def _fail(test: int, value: int, error: int) -> list[bytes]:
    return [_step(test, value, 0, 1), _step(_RETURN, _FAIL | error)]


def _by_argument(call: int, position: int, test: int, values: tuple[int, ...], error: int) -> list[bytes]:
    """Only the argument's low half is read. The kernel ignores the rest, so junk there must not get a call past."""
    tests = [step for value in values for step in _fail(test, value, error)]
    body = [_step(_LOAD, _ARGUMENTS_AT + 8 * position), *tests, _step(_RETURN, _ALLOW)]
    return [_step(_IF_EQUAL, call, 0, len(body)), *body]
