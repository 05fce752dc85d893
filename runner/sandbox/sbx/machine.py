"""Making, finding, stopping and removing one sandbox. sbx has no labels, and `rm` takes a name.

So ownership is a random name, journalled before `create`, and then the id and the workspace that `ls` shows.
"""

import contextlib
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict

from runner.errors import RunnerError
from runner.process import ProcessIdentity, supervise
from runner.sandbox.protocol import Handle, Presence
from runner.sandbox.sbx.cli import Row, Sbx
from runner.sandbox.stdio.client import CHANGE_TIMEOUT_S
from runner.text import one_line
from runner.units import format_duration

CREATE_TIMEOUT_S = 600
"""The first one pulls an image."""
LATE_CREATION_S = 10
"""How long the daemon may go on creating after its client has died."""
STOP_TIMEOUT_S = 30


class Machine:
    def __init__(self, sbx: Sbx, name: str, handle: Handle) -> None:
        self.sbx = sbx
        self.name = name
        self._handle = handle

    def create(self, arguments: Sequence[str], workspace: str | None, remember: Callable[[Handle], None]) -> Row:
        def record(**facts: object) -> None:
            self._handle = {"workspace": workspace, **facts}
            remember(self._handle)

        record(creating=True)
        # With the cache, a guest's `cp` has been seen to write only zeros, and files deleted on the host linger.
        uncached = self.sbx.model_copy(update={"env": {**self.sbx.env, "DOCKER_SANDBOXES_ENABLE_VIRTIOFS_CACHE": "0"}})
        child = uncached.start("create", "--name", self.name, "--no-progress", *arguments)
        output = bytearray()
        try:
            client = ProcessIdentity.of(child.pid)
            record(creating=True, client=client and asdict(client))
        finally:
            ending = supervise(child, timeout=CREATE_TIMEOUT_S, stdout=output.extend, stderr=output.extend)
        if ending != "exited":
            message = f"`sbx create` gave no answer in {format_duration(CREATE_TIMEOUT_S)}"
            raise RunnerError("no_answer", message, "sbx diagnose")
        if child.returncode:
            cause = one_line(output[-600:].decode(errors="replace"), 600)
            record(somebody_elses="already exists" in cause.lower())
            raise RunnerError("sandbox_broken", f"`sbx create` failed: {cause}", "sbx diagnose")
        record()
        row = self.row()
        if not row or not row.get("id"):
            raise RunnerError("sandbox_broken", f"sbx lists no id for the new sandbox {self.name}", "sbx diagnose")
        record(id=row["id"])
        return row

    def row(self) -> Row | None:
        """``None`` when ours is confirmed gone. Raises `RunnerError` for no clear answer, or somebody else's."""
        handle = self._handle
        if not handle or handle.get("somebody_elses") or not (row := self.sbx.row(self.name)):
            return None
        workspace = next(iter(row.get("workspaces") or []), None)
        if workspace != handle["workspace"] or handle.get("id", row.get("id")) != row.get("id"):
            raise RunnerError("not_ours", f"the sandbox named {self.name} is not the one that was made", "sbx ls")
        return row

    def presence(self) -> Presence:
        try:
            row = self.row()
        except RunnerError:
            return Presence.UNKNOWN
        if row is None:
            client = self._creator()
            return Presence.UNKNOWN if client and client.is_alive() else Presence.GONE
        return Presence.STOPPED if row.get("status") == "stopped" else Presence.RUNNING

    def stop(self) -> Presence:
        """Every file that matters is in a host folder, so a sandbox that will not stop is removed."""
        presence = self._after_creation()
        for command, timeout in ((["stop"], STOP_TIMEOUT_S), (["rm", "--force"], CHANGE_TIMEOUT_S)):
            if presence is Presence.RUNNING:
                presence = self._change(command, timeout)
        return presence

    def remove(self) -> Presence:
        presence = self._after_creation()
        if presence in (Presence.RUNNING, Presence.STOPPED):
            return self._change(["rm", "--force"], CHANGE_TIMEOUT_S)
        return presence

    def _change(self, command: list[str], timeout: float) -> Presence:
        with contextlib.suppress(RunnerError):  # only a look afterwards counts
            self.sbx.try_call(*command, self.name, timeout=timeout)
        return self.presence()

    def _creator(self) -> ProcessIdentity | None:
        return ProcessIdentity(**client) if (client := self._handle.get("client")) else None

    def _after_creation(self) -> Presence:
        """The presence, once a creation that was cut short can no longer finish."""
        if client := self._creator():
            client.send(signal.SIGKILL)
        deadline = time.monotonic() + (LATE_CREATION_S if self._handle.get("creating") else 0)
        while (presence := self.presence()) in (Presence.GONE, Presence.UNKNOWN) and time.monotonic() < deadline:
            time.sleep(0.5)
        return presence
