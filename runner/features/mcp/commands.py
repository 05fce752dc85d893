"""Running the `runner` command for a tool.

A tool can therefore do nothing that its command would refuse, and a call that is cancelled ends with its process.
Only `delegate` and `wait` work in this process, since every task needs them, and would pay for two more starts.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from runner.errors import Refusal, RunnerError
from runner.runs.listing import belongs_to
from runner.store.home import Home
from runner.store.records import Document, is_live, load_record, read_record
from runner.text import one_line

# -P keeps a package named `runner` in the checkout from being imported.
_RUNNER = (sys.executable, "-P", "-m", "runner")
_POLL_S = 0.02


class CommandError(Exception):
    """``document`` is the error that the command printed."""

    def __init__(self, document: dict[str, Any]) -> None:
        super().__init__(document)
        self.document = document


@dataclass(frozen=True)
class Printed:
    value: Any
    warnings: list[str]


@dataclass(frozen=True)
class Commands:
    """Those of one repository. A client that can read no file learns nothing of the user's other projects."""

    folder: Path
    longest_wait_s: float
    start_delegated: Callable[..., Document]
    """Takes what to call just before the launch, and the options of `runner delegate`. Returns the new run's record."""

    async def delegate(self, **options: object) -> Document:
        """A call that is cancelled during preflight starts no run, since nobody would learn its id."""
        start = partial(self.start_delegated, anyio.from_thread.check_cancelled, **options)
        return await anyio.to_thread.run_sync(start)

    async def wait(self, run_id: str, seconds: float) -> Document:
        """The record once nobody owns the run, or as it stands after ``seconds``. No thread is held meanwhile."""
        paths = Home.current().run(run_id)
        with anyio.move_on_after(seconds):
            while is_live(paths):
                await anyio.sleep(_POLL_S)
        record = await anyio.to_thread.run_sync(load_record, paths)
        return record.model_dump(mode="json")

    async def run_id(self, name: str) -> str:
        """The whole id, so that a command cannot take it for another run, or for an option."""
        return await anyio.to_thread.run_sync(self._find, name)

    async def json(self, command: str, *words: str) -> Printed:
        done = await self._run([command, "--json", *words])
        try:
            value = json.loads(done.stdout)
        except ValueError:
            raise _failure(command, done) from None
        if done.returncode and "error" in value:
            raise CommandError(value)
        lines = done.stderr.decode(errors="replace").splitlines()
        return Printed(value, [line.removeprefix("warning: ") for line in lines if line.startswith("warning: ")])

    async def text(self, command: str, *words: str) -> str:
        done = await self._run([command, *words])
        if done.returncode:
            raise _failure(command, done)
        return done.stdout.decode(errors="replace")

    async def _run(self, words: Sequence[str]) -> "subprocess.CompletedProcess[bytes]":
        return await anyio.run_process([*_RUNNER, *words], stdin=subprocess.DEVNULL, cwd=self.folder, check=False)

    def _find(self, name: str) -> str:
        if name == "last":
            raise Refusal("no_such_run", "`last` may be somebody else's run", "give the id that delegate returned")
        record = read_record(Home.current().find(name))
        if not belongs_to(self.folder)(record):
            raise Refusal("other_repository", f"run {record['id']} belongs to another repository", "call list")
        return str(record["id"])


def _failure(command: str, done: "subprocess.CompletedProcess[bytes]") -> RunnerError:
    said = one_line(done.stderr[-1000:].decode(errors="replace"), 1000)
    return RunnerError("command_failed", f"`runner {command}` ended with {done.returncode}: {said}", "tell the user")
