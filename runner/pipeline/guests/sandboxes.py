"""A run's sandboxes: each is in the journal before it is made, and stays there until it is known to be gone."""

import contextlib
import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from runner.files import remove_tree
from runner.guest_tree import GuestTree
from runner.models import NetworkRecord, Role, SandboxRecord
from runner.pipeline.context import Context
from runner.pipeline.guests.network import Network
from runner.pipeline.guests.service_ports import ServicePorts, WithServices
from runner.pipeline.guests.spares import Spares
from runner.pipeline.state import SandboxState
from runner.sandbox.owned import OwnedSandbox, Started
from runner.sandbox.protocol import GUEST_SUPPORT, Command, Handle, Limits, Mount, Result
from runner.workspace.setup_cache.environments import Environment

GUEST_REPORTS = f"{GUEST_SUPPORT}/reports"


@dataclass(frozen=True)
class Guest:
    """A sandbox that is ready for commands."""

    started: Started
    record: SandboxRecord
    network: Network
    env: dict[str, str]
    home: Path
    environment: Environment | None
    """The stored environment that its workspace holds already."""
    services: Sequence[ServicePorts] = ()
    """Those that its commands reach, if they have a gateway."""

    @property
    def workspace(self) -> Mount:
        return self.started.spec.workspace

    @property
    def reports(self) -> Path:
        """What a guest that runs checks sees at `GUEST_REPORTS`."""
        return next(mount.source for mount in self.started.spec.mounts if mount.target == GUEST_REPORTS)

    @property
    def overlays(self) -> dict[str, Path]:
        """The workspace's overlaid folders, each with where the guest's changes to it go."""
        root = self.workspace.target
        inside = (mount for mount in self.started.spec.mounts if mount.target.startswith(f"{root}/"))
        return {posixpath.relpath(mount.target, root): mount.scratch for mount in inside if mount.scratch}

    def folder(self, subfolder: str) -> str:
        """A subfolder of the workspace, as the guest sees it. The root stands in for one that the commit lacks."""
        exists = subfolder != "." and GuestTree(self.workspace.source).is_folder(subfolder)
        return posixpath.join(self.workspace.target, subfolder) if exists else self.workspace.target

    def run(self, command: Command) -> Result:
        if self.services and command.gateway:
            command = replace(command, gateway=WithServices(command.gateway, self.services))
        result = self.started.run(replace(command, env={**self.env, **command.env}))
        self.record_what_held()
        return result

    def record_what_held(self) -> None:
        in_force = self.started.sandbox.in_force()
        self.record.mounts = [mount.as_record() for mount in in_force.mounts]
        self.record.limits = in_force.limits
        self.record.not_enforced = list(in_force.not_enforced)


class Sandboxes:
    def __init__(
        self, context: Context, network: Network, states: list[SandboxState], records: list[SandboxRecord]
    ) -> None:
        self.spares = Spares(context)
        self._discard = self.spares.discard
        self._context = context
        self._network = network
        self._states = states
        self._records = records
        self._planned: list[SandboxState] = []
        self._others: list[Sandboxes] = []

    @contextlib.contextmanager
    def apart(self, context: Context, *, uses_trash: bool = False) -> Iterator["Sandboxes"]:
        """Sandboxes in the same journal, which these leave alone. They are removed at the end, or fall to these."""
        other = Sandboxes(context, Network(context, NetworkRecord()), self._states, self._records)
        other._discard = self._discard
        self._others.append(other)
        try:
            yield other
        finally:
            try:
                for state in reversed(other._planned):  # a later one may have its files in an earlier one's folder
                    other.remove(state, uses_trash=uses_trash)
            finally:
                self._others.remove(other)

    def plan(self, role: Role) -> SandboxState:
        backend = self._context.plan.backend
        state = SandboxState(name=f"runner-{self._context.id}-{role}-{os.urandom(4).hex()}", role=role)
        record = SandboxRecord(backend=backend.backend, name=state.name, role=role, image=backend.image)
        with self._context.writing:
            self._planned.append(state)
            self._states.append(state)
            self._records.append(record)
        self._context.checkpoint("sandbox.planned")
        return state

    def owned(self, state: SandboxState) -> OwnedSandbox:
        context = self._context
        return OwnedSandbox(context.plan.backend, state.name, context.paths.private / state.name, state.handle)

    def start(
        self,
        state: SandboxState,
        workspace: Mount,
        mounts: Sequence[Mount],
        *,
        env: dict[str, str],
        home: Path,
        environment: Environment | None,
        limits: Limits | None = None,
    ) -> Guest:
        context = self._context
        remember = partial(self._remember, state)
        started = self.owned(state).start(
            workspace, mounts, limits or context.plan.limits, own_files=context.paths.private, remember=remember
        )
        env = env | started.env | context.plan.variables
        guest = Guest(started, self._record_of(state), self._network, env, home, environment)
        guest.record_what_held()
        return guest

    def start_again(self, stopped: Guest) -> Guest:
        state = self.plan(stopped.record.role)
        started = self.owned(state).start_in_place_of(stopped.started, partial(self._remember, state))
        return replace(stopped, started=started, record=self._record_of(state))

    def stop_all(self) -> str | None:
        """What could not be confirmed, if anything. Nothing is written, so a full disk cannot get in the way."""
        running = [state.name for state in self.unsettled() if not self.owned(state).stop()]
        return f"the sandbox {running[-1]} could not be confirmed as ours and stopped" if running else None

    def remove(self, state: SandboxState, *, uses_trash: bool = False) -> str | None:
        """What could not be confirmed, if anything."""
        owned = self.owned(state)
        if not owned.remove():
            return f"the sandbox {state.name} could not be confirmed as ours and removed"
        # One that has fallen to these from `apart` may hold the hidden tests.
        if uses_trash and state.role == "verify" and state in self._planned:
            self._discard(owned.folder)
        else:
            remove_tree(owned.folder)
        state.settled = True
        self._record_of(state).removed = True
        self._context.checkpoint("sandbox.removed")
        return None

    def unsettled(self) -> list[SandboxState]:
        with self._context.writing:
            in_use = {state.name for other in list(self._others) for state in other._planned}
            return [state for state in self._states if not state.settled and state.name not in in_use]

    def _remember(self, state: SandboxState, handle: Handle) -> None:
        state.handle = handle
        self._context.checkpoint("sandbox.identified")

    def _record_of(self, state: SandboxState) -> SandboxRecord:
        return next(record for record in self._records if record.name == state.name)
