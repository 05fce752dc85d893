"""A terminal of the guest's own, over a command's plain streams. So no back end is ever given the user's."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path

MOST_KEYS = 4096
"""In one frame."""

_KEYS = 0
_SIZE = 1
_NO_PERL = "runner: a terminal needs perl in the sandbox; install it, or do without one: cat | runner shell"
_WITH_PERL = f'command -v perl >/dev/null && exec perl -e "$0" -- "$@"; echo "{_NO_PERL}" >&2; exit 125'


def around(argv: Sequence[str], size: os.terminal_size) -> list[str]:
    """The command on a terminal. Its standard input is then the frames below."""
    script = Path(__file__).with_name("terminal.pl").read_text()
    return ["/bin/sh", "-c", _WITH_PERL, script, str(size.lines), str(size.columns), *argv]


def keys_frame(keys: bytes) -> bytes:
    return struct.pack("!BH", _KEYS, len(keys)) + keys


def size_frame(size: os.terminal_size) -> bytes:
    return struct.pack("!BHHH", _SIZE, 4, size.lines, size.columns)
