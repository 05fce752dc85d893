"""A run's logs, in whole lines and without credentials, also while it still writes them."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from runner.agents.event_log import LINE_LIMIT
from runner.agents.protocol import Agent
from runner.credentials.secrets import Secrets
from runner.pipeline.phases.audit import guest_copy
from runner.process import TICK_S
from runner.store.home import RunPaths
from runner.store.records import is_live


class LogName(NamedTuple):
    """In the order in which a run writes its logs."""

    attempt: int
    position: int
    number: int
    """Of a set-up command or a check, from 1."""
    service: str
    kind: str

    @property
    def holds_events(self) -> bool:
        return self.kind in ("events", "subagents")


def read_logs(paths: RunPaths, agent: Agent, *, follow: bool) -> Iterator[tuple[LogName, bytes]]:
    """Lines as they come, many at a time and each with its line feed, and the log that they are from.

    A log that has just been opened may give none.
    """
    secrets = Secrets()
    # An open file outlasts its move into the evidence, where redaction shifts every offset.
    streams: dict[LogName, BinaryIO] = {}
    announced: set[LogName] = set()
    with contextlib.ExitStack() as stack:
        while True:
            live = is_live(paths)
            for folder in (paths.spool, paths.evidence):
                with contextlib.suppress(FileNotFoundError):
                    for file in os.listdir(folder):
                        if (name := _parse_name(file, agent)) and name not in streams:
                            learn_secrets(paths, agent, secrets)
                            streams[name] = stack.enter_context((folder / file).open("rb"))
            for name in sorted(streams):
                if name not in announced:
                    announced.add(name)
                    yield name, b""
                while lines := _whole_lines(streams[name], live):
                    learn_secrets(paths, agent, secrets)
                    yield name, secrets.redact(lines).removesuffix(b"\n") + b"\n"
            if not (follow and live):
                return
            time.sleep(TICK_S)


def _parse_name(file: str, agent: Agent) -> LogName | None:
    compared = (f"{name}-{step}" for name in ("base", "base-tests", "new-tests") for step in ("setup", "check"))
    of_the_agent = ("agent", "events", "subagents", agent.name)
    order = ("setup", "agent-setup", "shell", *of_the_agent, "verify-setup", "check", *compared)
    match = re.fullmatch(
        rf"(?:attempt-(?P<attempt>\d+)-)?(?P<kind>{'|'.join(order)})"
        r"(?:-(?P<number>\d+)|-service-(?P<service>[\w-]+))?\.(log|jsonl)",
        file,
    )
    if not match:
        return None
    kind = match["kind"]
    return LogName(
        int(match["attempt"] or 1), order.index(kind), int(match["number"] or 0), match["service"] or "", kind
    )


def _whole_lines(stream: BinaryIO, live: bool) -> bytes:
    """A line that is still being written could end in half a credential, so it waits."""
    lines = stream.read(LINE_LIMIT) + stream.readline()
    end = lines.rfind(b"\n") + 1 if live else len(lines)
    stream.seek(end - len(lines), os.SEEK_CUR)
    return lines[:end]


def learn_secrets(paths: RunPaths, agent: Agent, secrets: Secrets) -> None:
    """Add all that the run's guest has held so far, which a log that is still raw may show."""
    with contextlib.suppress(FileNotFoundError):
        secrets.merge(paths.secrets)
    secrets.add(agent.credentials.secrets_in(guest_copy(paths, agent.credentials)))
