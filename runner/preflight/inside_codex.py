"""Recognising a start inside Codex's own sandbox, where no run can work: no state, no namespaces, no network."""

import os
from pathlib import Path

from runner.errors import Refusal


def refusal() -> Refusal | None:
    if not _is_inside():
        return None
    return Refusal(
        "inside_codex",
        "the runner was started inside Codex's own sandbox, where it can neither keep state nor start a guest",
        "the user runs `runner skill install --rules` and restarts Codex; then call `runner delegate` as one plain "
        "command, with no pipe, redirect, variable or `cd`. Any other command needs the user's approval",
    )


def _is_inside() -> bool:
    # CODEX_SANDBOX_NETWORK_DISABLED tells nothing: a command that a rule lets out has it too.
    if os.environ.get("CODEX_SANDBOX") == "seatbelt":
        return True
    try:
        first_process = Path("/proc/1/cmdline").read_bytes().split(b"\0")
    except OSError:
        return False
    return b"--sandbox-policy-cwd" in first_process
