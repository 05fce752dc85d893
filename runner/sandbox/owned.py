"""A sandbox that its owner has named in a journal, and can therefore find again to stop or remove it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.files import private_folder
from runner.sandbox import backends
from runner.sandbox.protocol import GUEST_SUPPORT, BackendInfo, Handle, Limits, Mount, Presence, Sandbox, Spec

GUEST_INPUT = f"{GUEST_SUPPORT}/input"


@dataclass(frozen=True)
class Started:
    sandbox: Sandbox
    spec: Spec
    env: dict[str, str]
    """Variables that every command in it needs."""
    input_folder: Path
    """Seen read-only at `GUEST_INPUT`."""


@dataclass(frozen=True)
class OwnedSandbox:
    backend: BackendInfo
    name: str
    folder: Path
    """Private to this sandbox. Its owner removes it once the sandbox is gone."""
    handle: Handle = field(default_factory=dict)

    def start(
        self,
        workspace: Mount,
        mounts: Sequence[Mount],
        limits: Limits,
        *,
        own_files: Path,
        remember: Callable[[Handle], None],
    ) -> Started:
        """``remember`` must journal the handle that it is given."""
        from runner.egress.upstream import CA_VARIABLES, certificate_bundle

        inputs = private_folder(private_folder(self.folder) / "input")
        env = {}
        if bundle := certificate_bundle():
            (inputs / "ca.pem").write_bytes(bundle)
            env = dict.fromkeys(CA_VARIABLES, f"{GUEST_INPUT}/ca.pem")
        mounts = [*mounts, Mount(source=inputs, target=GUEST_INPUT)]
        spec = Spec(self.name, self._backend_folder, workspace, mounts, limits, own_files)
        return Started(self._create(spec, remember), spec, env, inputs)

    def start_in_place_of(self, stopped: Started, remember: Callable[[Handle], None]) -> Started:
        """A new sandbox over the files of one that has stopped."""
        spec = replace(stopped.spec, name=self.name, folder=self._backend_folder)
        return replace(stopped, sandbox=self._create(spec, remember), spec=spec)

    def presence(self) -> Presence:
        return self._attach().presence()

    def stop(self) -> bool:
        """Whether it is known to have stopped. It needs no free disk space."""
        return self._attach().stop() in (Presence.STOPPED, Presence.GONE)

    def remove(self) -> bool:
        """Whether it is known to be gone."""
        return self._attach().remove() is Presence.GONE

    @property
    def _backend_folder(self) -> Path:
        return self.folder / "backend"

    def _create(self, spec: Spec, remember: Callable[[Handle], None]) -> Sandbox:
        private_folder(self.folder)
        private_folder(spec.folder)
        return backends.load(self.backend.backend).create(self.backend, spec, remember)

    def _attach(self) -> Sandbox:
        return backends.load(self.backend.backend).attach(self.backend, self.name, self._backend_folder, self.handle)
