"""A run's logs, line by line and without credentials, also while it still writes them."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import BinaryIO

from runner.agents.codex.events import LINE_LIMIT
from runner.agents.codex.login import LOGIN_LIMIT
from runner.credentials.secrets import Secrets
from runner.guest_tree import GuestTree
from runner.process import TICK_S
from runner.store.home import RunPaths
from runner.store.records import is_live

_ORDER = ("setup", "agent-setup", "events", "codex", "verify-setup", "check", "base-setup", "base-check")
_LOG = re.compile(rf"(?:attempt-(\d+)-)?({'|'.join(_ORDER)})(?:-(\d+))?\.(?:log|jsonl)")


def read_logs(paths: RunPaths, *, follow: bool) -> Iterator[tuple[str, bytes]]:
    """Each line with the name of its log."""
    secrets = Secrets()
    # An open file outlasts its move into the evidence, where redaction shifts every offset.
    streams: dict[str, BinaryIO] = {}
    with contextlib.ExitStack() as stack:
        while True:
            live = is_live(paths)
            for folder in (paths.spool, paths.evidence):
                with contextlib.suppress(FileNotFoundError):
                    for name in filter(_LOG.fullmatch, os.listdir(folder)):
                        if name not in streams:
                            _learn(paths, secrets)
                            streams[name] = stack.enter_context((folder / name).open("rb"))
            for name in sorted(streams, key=_position):
                while lines := _whole_lines(streams[name], live):
                    _learn(paths, secrets)
                    yield from ((name, secrets.redact(line)) for line in lines)
            if not (follow and live):
                return
            time.sleep(TICK_S)


def _position(name: str) -> tuple[int, int, int]:
    match = _LOG.fullmatch(name)
    assert match
    return int(match[1] or 1), _ORDER.index(match[2]), int(match[3] or 0)


def _whole_lines(stream: BinaryIO, live: bool) -> list[bytes]:
    """A line that is still being written could end in half a credential, so it waits."""
    lines = stream.readlines(LINE_LIMIT)
    if lines and live and not lines[-1].endswith(b"\n"):
        stream.seek(-len(lines.pop()), os.SEEK_CUR)
    return lines


def _learn(paths: RunPaths, secrets: Secrets) -> None:
    with contextlib.suppress(FileNotFoundError):
        secrets.merge(paths.secrets)
    secrets.learn(GuestTree(paths.codex_home).read("auth.json", LOGIN_LIMIT) or b"")
