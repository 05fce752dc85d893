import errno
import os
import re
import struct
from pathlib import Path

import pytest

import runner
from runner.sandbox.bubblewrap import seccomp

COLUMN = ["x86_64", "aarch64"].index(os.uname().machine)
CALLS = {**seccomp.DENIED, **seccomp.ABSENT, **seccomp.BY_ARGUMENT}
# Without the filter, each of these succeeds or fails for its arguments, which are harmless.
TRIES = {
    "keyctl": (-1,),
    "io_uring_setup": (0, 0),
    "ioctl": (-1, 0x5412 | 1 << 32),
    "socket": (40, -1, 0),
    "unshare": (0x10000000 | 1,),
    "clone3": (0, 0),
}
PROBE = f"""import ctypes
libc = ctypes.CDLL(None, use_errno=True)
for call in {[(CALLS[name][COLUMN], *arguments) for name, arguments in TRIES.items()]}:
    print(ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, call)) < 0 else 0)"""


@pytest.mark.promise(2)
def test_the_filter_is_what_refuses_these_calls(tmp_path):
    (tmp_path / "open.yaml").write_text("sandbox: {security: {seccomp_profile: unconfined}}")
    filtered = runner.execute(PROBE)
    unconfined = runner.execute(PROBE, policy=tmp_path / "open.yaml")
    with_filter, without = ([errno.errorcode[int(n)] for n in done.stdout.split()] for done in (filtered, unconfined))
    assert with_filter == ["EPERM", "ENOSYS", "EPERM", "EPERM", "EPERM", "ENOSYS"]
    assert without[2:] == ["EBADF", "EINVAL", "EINVAL", "EINVAL"]
    assert "seccomp" not in filtered.not_enforced
    assert "seccomp" in unconfined.not_enforced


def test_an_ordinary_build_works_under_it():
    code = """echo 'int main(void) { return 7; }' >a.c; printf 'a: a.c\\n\\tcc -pthread -o a a.c' >Makefile
        make -s && git init -q . && python3 -c 'import multiprocessing as m; m.Pool(2).map(abs, [1])' && ./a"""
    done = runner.execute(code, "shell")
    assert done.exit_code == 7
    assert done.stderr == ""


def test_the_numbers_are_the_kernels_own():
    headers = {0: "/usr/include/x86_64-linux-gnu/asm/unistd_64.h", 1: "/usr/include/asm-generic/unistd.h"}
    for column in {COLUMN, 1}:
        numbers = dict(re.findall(r"#define __NR_(\w+)\s+(\d+)", Path(headers[column]).read_text()))
        assert {name: int(numbers[name]) if name in numbers else None for name in CALLS} == {
            name: row[column] for name, row in CALLS.items()
        }


def verdict(program, machine, call, *arguments):
    data = struct.pack("<IIQ6Q", call, machine, 0, *(*arguments, *[0] * 6)[:6])
    at = 0
    steps = list(struct.iter_unpack("=HBBI", program))
    while True:
        operation, if_true, if_false, value = steps[at]
        if operation == 0x06:
            return {0x7FFF0000: "allow", 0x80000000: "kill"}.get(value) or errno.errorcode[value & 0xFFFF]
        if operation == 0x20:
            (loaded,) = struct.unpack_from("<I", data, value)
        else:
            holds = {0x15: loaded == value, 0x35: loaded >= value, 0x45: loaded & value}[operation]
            at += if_true if holds else if_false
        at += 1


@pytest.mark.parametrize(("machine", "identity", "column"), [("x86_64", 0xC000003E, 0), ("aarch64", 0xC00000B7, 1)])
def test_the_program_refuses_its_list_and_nothing_else(machine, identity, column):
    nesting, strict = (seccomp.program(nesting=allowed, machine=machine) for allowed in (True, False))
    refused = {call for call in range(500) if verdict(nesting, identity, call) != "allow"}
    assert refused == {row[column] for row in (*seccomp.DENIED.values(), *seccomp.ABSENT.values())} - {None}
    new_user = CALLS["clone"][column], 0x10000011
    assert verdict(nesting, identity, *new_user) == "allow"
    assert verdict(strict, identity, *new_user) == "EPERM"
    assert verdict(strict, 0x40000003, 1) == "kill"
    assert verdict(strict, identity, 0x40000001) == "ENOSYS"
