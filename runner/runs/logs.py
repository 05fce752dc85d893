"""A run's logs, line by line and without credentials, also while it still writes them."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import BinaryIO

from runner.agents.event_log import LINE_LIMIT
from runner.agents.protocol import Agent
from runner.credentials.secrets import Secrets
from runner.pipeline.phases.audit import guest_copy
from runner.process import TICK_S
from runner.store.home import RunPaths
from runner.store.records import is_live


def read_logs(paths: RunPaths, agent: Agent, *, follow: bool) -> Iterator[tuple[str, bytes]]:
    """Each line with the name of its log."""
    secrets = Secrets()
    compared = (f"{name}-{step}" for name in ("base", "base-tests", "new-tests") for step in ("setup", "check"))
    of_the_agent = ("agent", "events", "subagents", agent.name)
    order = ("setup", "agent-setup", "shell", *of_the_agent, "verify-setup", "check", *compared)
    pattern = re.compile(
        rf"(?:attempt-(?P<attempt>\d+)-)?(?P<kind>{'|'.join(order)})"
        r"(?:-(?P<number>\d+)|-service-[\w-]+)?\.(log|jsonl)"
    )

    def position(name: str) -> tuple[int, int, int, str]:
        match = pattern.fullmatch(name)
        assert match
        return int(match["attempt"] or 1), order.index(match["kind"]), int(match["number"] or 0), name

    # An open file outlasts its move into the evidence, where redaction shifts every offset.
    streams: dict[str, BinaryIO] = {}
    with contextlib.ExitStack() as stack:
        while True:
            live = is_live(paths)
            for folder in (paths.spool, paths.evidence):
                with contextlib.suppress(FileNotFoundError):
                    for name in filter(pattern.fullmatch, os.listdir(folder)):
                        if name not in streams:
                            learn_secrets(paths, agent, secrets)
                            streams[name] = stack.enter_context((folder / name).open("rb"))
            for name in sorted(streams, key=position):
                while lines := _whole_lines(streams[name], live):
                    learn_secrets(paths, agent, secrets)
                    yield from ((name, secrets.redact(line)) for line in lines)
            if not (follow and live):
                return
            time.sleep(TICK_S)


def _whole_lines(stream: BinaryIO, live: bool) -> list[bytes]:
    """A line that is still being written could end in half a credential, so it waits."""
    lines = stream.readlines(LINE_LIMIT)
    if lines and live and not lines[-1].endswith(b"\n"):
        stream.seek(-len(lines.pop()), os.SEEK_CUR)
    return lines


def learn_secrets(paths: RunPaths, agent: Agent, secrets: Secrets) -> None:
    """Add all that the run's guest has held so far, which a log that is still raw may show."""
    with contextlib.suppress(FileNotFoundError):
        secrets.merge(paths.secrets)
    secrets.add(agent.credentials.secrets_in(guest_copy(paths, agent.credentials)))
