"""Starting a command in a guest through a shell that reads it from standard input.

So no argument and no variable's value shows in the host's process list or in the engine's records. And a guest whose
runner died before it said the word runs nothing.
"""

import math
import os
import re
import select
import subprocess
import time
from collections.abc import Callable, Mapping
from typing import Literal

from runner.errors import RunnerError
from runner.process import TICK_S, supervise
from runner.sandbox.jvm import JVM_VARIABLES
from runner.sandbox.protocol import GUEST_HOME, HOST_GRACE_S, KILL_AFTER_S, Command, Result
from runner.text import one_line
from runner.units import format_duration

PROXY_VARIABLES = tuple(
    spelling
    for kind in ("http", "https", "ftp", "all", "no")
    for spelling in (f"{kind}_proxy", f"{kind}_proxy".upper())
)
START_TIMEOUT_S = 60
_READY = b"sandbox-is-ready\n"
NEW_LINE = "nl=$(printf '\\n.'); nl=${nl%.}"
"""Must run before a line of `script_for`."""

LAUNCHER = ("/bin/sh", "-c", f'echo {_READY.decode().strip()}; {NEW_LINE}; IFS= read -r line || exit 125; eval "$line"')
"""The guest's first program."""


def wait_for(child: "subprocess.Popen[bytes]", should_stop: Callable[[], bool]) -> bool:
    """Wait until the `LAUNCHER` that ``child`` runs is ready. False when told to stop first."""
    assert child.stdout and child.stderr
    deadline = time.monotonic() + START_TIMEOUT_S
    out = bytearray()
    errors = bytearray()
    pipes = {child.stdout.fileno(): out, child.stderr.fileno(): errors}
    waiting = select.poll()
    for pipe in pipes:
        waiting.register(pipe, select.POLLIN)
    while pipes and time.monotonic() < deadline:
        if should_stop():
            return False
        for pipe, _ in waiting.poll(TICK_S * 1000):
            if chunk := os.read(pipe, 4096):
                pipes[pipe] += chunk
                del pipes[pipe][:-4096]
            else:
                waiting.unregister(pipe)
                del pipes[pipe]
        if out.endswith(_READY):
            return True
    output = one_line((errors + out).decode(errors="replace"), 400)
    cause = output or (f"no answer in {format_duration(START_TIMEOUT_S)}" if pipes else "it said nothing")
    raise RunnerError("sandbox_broken", f"the sandbox did not start: {cause}", "runner doctor")


def run_through(child: "subprocess.Popen[bytes]", command: Command, own_env: Mapping[str, str]) -> Result:
    """Give a ready `LAUNCHER` its command, and follow it. Only the client is ended: the caller stops the guest."""
    began = time.monotonic()
    cut: Literal["host_deadline", "stopped"] | None = None

    def should_stop() -> bool:
        nonlocal cut
        if command.should_stop():
            cut = "stopped"
        elif time.monotonic() >= began + command.timeout + HOST_GRACE_S:
            cut = "host_deadline"
        if cut:
            child.kill()  # a client passes TERM on to the guest, and waits for it
        return cut is not None

    supervise(
        child,
        timeout=math.inf,
        stdin=script_for(command, own_env) + command.stdin,
        stdin_from=command.stdin_from,
        stdout=command.stdout,
        stderr=command.stderr,
        should_stop=should_stop,
    )
    took = time.monotonic() - began
    return Result(cut, None, took) if cut else result_of(command, child.returncode, took)


def result_of(command: Command, exit_code: int, took: float) -> Result:
    # BusyBox's `timeout` passes on the signal's own code.
    if took >= command.timeout and exit_code in (124, 137, 143):
        return Result("guest_deadline", None, took)
    return Result("exited", exit_code, took)


def script_for(command: Command, own_env: Mapping[str, str]) -> bytes:
    """One line, since the shell must leave all that follows it to the command."""
    gateway = command.gateway.environment() if command.gateway else {}
    env = {"HOME": GUEST_HOME, "LANG": "C.UTF-8", **own_env, **gateway, **command.env}
    if odd := [name for name in env if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)]:
        raise ValueError(f"{odd[0]!r} is not a variable's name")
    deadline = f"-k {KILL_AFTER_S} {command.timeout + 0.001:.3f}"
    steps = [
        f"cd {_quoted(command.cwd)} || exit 125",
        # Found before PATH changes, so that the workspace cannot supply it.
        f'set -- "$(command -v timeout)" {deadline} {" ".join(map(_quoted, command.argv))}',
        f"unset {' '.join(PROXY_VARIABLES)}",
        *(f'PATH={_quoted(folder)}:"$PATH"' for folder in reversed(command.first_on_path)),
        "export PATH " + " ".join(f"{name}={_of_image(name)}{_quoted(value)}" for name, value in env.items()),
        # Not `exec`: a container's first process must reap orphans. The shell's own "Killed" is no part of the output.
        'exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); status=$?',
    ]
    if command.stdin and command.stdin_from is None:
        # If input is left unread, Podman's service resets the connection, and its client prints an error.
        steps.append("command -p cat >/dev/null")
    steps.append("exit $status")
    return os.fsencode("; ".join(steps)) + b"\n"


def _of_image(name: str) -> str:
    """The image's own options stay in front of those that are added."""
    return f'"${{{name}:+${name} }}"' if name in JVM_VARIABLES else ""


def _quoted(word: str) -> str:
    if "\0" in word:
        raise ValueError("embedded null byte")
    return "'" + word.replace("'", "'\\''").replace("\n", "'\"$nl\"'") + "'"
