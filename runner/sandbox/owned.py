"""A sandbox that its owner has named in a journal, and can therefore find again to stop or remove it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.files import private_folder
from runner.sandbox import backends
from runner.sandbox.protocol import (
    GUEST_SUPPORT,
    Backend,
    BackendInfo,
    Command,
    Handle,
    Limits,
    Mount,
    Presence,
    Result,
    Sandbox,
    Spec,
)
from runner.sandbox.time_zone import host_time_zone

GUEST_INPUT = f"{GUEST_SUPPORT}/input"
_TRUST_STORE = "ca.jks"


@dataclass(frozen=True)
class Started:
    sandbox: Sandbox
    spec: Spec
    env: dict[str, str]
    """Variables that every command in it needs."""
    input_folder: Path
    """Seen read-only at `GUEST_INPUT`. An offline sandbox has none."""

    def run(self, command: Command) -> Result:
        env = {**self.env, **command.env}
        if gateway := command.gateway:
            from runner.sandbox.jvm import with_jvm_options

            trust_store = f"{GUEST_INPUT}/{_TRUST_STORE}" if (self.input_folder / _TRUST_STORE).exists() else None
            env = with_jvm_options(env, gateway.ports[0], trust_store, has_hosts=bool(gateway.policy.allow))
        return self.sandbox.run(replace(command, env=env))


@dataclass(frozen=True)
class OwnedSandbox:
    backend: BackendInfo
    name: str
    folder: Path
    """Private to this sandbox. Its owner removes it once the sandbox is gone."""
    handle: Handle = field(default_factory=dict)

    def workspace_at(self, source: Path) -> Mount:
        return Mount(source, self._implementation.workspace_path(source), writable=True)

    def start(
        self,
        workspace: Mount,
        mounts: Sequence[Mount],
        limits: Limits,
        *,
        own_files: Path,
        remember: Callable[[Handle], None],
        offline: bool = False,
    ) -> Started:
        """``remember`` must journal the handle that it is given.

        An ``offline`` sandbox is spared the certificates and their mount, which would be much of a snippet's time.
        """
        inputs = self.folder / "input"
        env = self._local_variables()
        if not offline:
            private_folder(self.folder)
            mounts = [*mounts, Mount(source=private_folder(inputs), target=GUEST_INPUT)]
            env |= self._write_certificates(inputs)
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

    def _local_variables(self) -> dict[str, str]:
        if self._implementation.capabilities.remote:
            return {}
        zone = host_time_zone()
        return {} if zone is None else {"TZ": zone}

    def _write_certificates(self, inputs: Path) -> dict[str, str]:
        """Give the guest the authorities that the host trusts, and return the variables that name them."""
        from runner.egress.upstream import CA_VARIABLES, certificate_bundle
        from runner.sandbox.jvm import trust_store

        # A remote guest is not on the network that they are for, and they would tell a third party whose it is.
        if self._implementation.capabilities.remote or not (bundle := certificate_bundle()):
            return {}
        (inputs / "ca.pem").write_bytes(bundle)
        (inputs / _TRUST_STORE).write_bytes(trust_store(bundle))
        return dict.fromkeys(CA_VARIABLES, f"{GUEST_INPUT}/ca.pem")

    @property
    def _implementation(self) -> Backend:
        return backends.load(self.backend.backend)

    @property
    def _backend_folder(self) -> Path:
        return self.folder / "backend"

    def _create(self, spec: Spec, remember: Callable[[Handle], None]) -> Sandbox:
        private_folder(self.folder)
        private_folder(spec.folder)
        return self._implementation.create(self.backend, spec, remember)

    def _attach(self) -> Sandbox:
        return self._implementation.attach(self.backend, self.name, self._backend_folder, self.handle)
