"""One container. It is started anew for each command, which is its first process, so nothing outlives a command."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from runner.egress.gateway import Gateway
from runner.errors import RunnerError
from runner.process import end, wait_until
from runner.sandbox.container import options
from runner.sandbox.container.chown import ChownPlan
from runner.sandbox.container.options import BORROWER, OWNER_LABEL, Setup
from runner.sandbox.mounts import refuse_links, write_secret
from runner.sandbox.piped import gate, relay
from runner.sandbox.piped.client import CHANGE_TIMEOUT_S
from runner.sandbox.protocol import Command, Handle, InForce, Mount, Presence, Result, Spec

_AT_REST = ("created", "configured", "initialized", "exited", "stopped", "dead")
_DEATH_TIMEOUT_S = 15


class _NotOurs(Exception):
    pass


class ContainerSandbox:
    _spec: Spec
    _mounts: list[Mount]

    def __init__(self, setup: Setup, name: str, handle: Handle) -> None:
        self._setup, self._client, self._name = setup, setup.engine.client, name
        self._owner: str | None = handle.get("owner")
        self._id: str = handle.get("id", "")
        self._loan = ChownPlan(**handle.get("loan", {}))

    @classmethod
    def create(cls, setup: Setup, spec: Spec, remember: Callable[[Handle], None]) -> "ContainerSandbox":
        loan = ChownPlan.of(spec) if setup.uid == BORROWER else ChownPlan()
        handle: Handle = {"owner": os.urandom(16).hex(), "loan": loan.model_dump(mode="json")}
        remember(handle)
        mounts = [*options.write_etc(setup, spec.folder), spec.workspace, *spec.mounts]
        arguments = [f"--name={spec.name}", f"--label={OWNER_LABEL}={handle['owner']}", f"--entrypoint={gate.GATE[0]}"]
        arguments += [*options.for_guest(setup, spec.limits, mounts), setup.image, *gate.GATE[1:]]
        handle = {**handle, "id": setup.engine.client.call("create", *arguments, timeout=CHANGE_TIMEOUT_S).split()[-1]}
        remember(handle)
        sandbox = cls(setup, spec.name, handle)
        sandbox._spec, sandbox._mounts = spec, mounts
        if setup.engine.is_podman:
            sandbox._refuse_other_mounts()
        return sandbox

    def run(self, command: Command) -> Result:
        refuse_links(self._spec)
        self._loan.lend()
        # On cgroup v1, Podman's monitor tells of a kill for memory only by this file in its working folder.
        out_of_memory = self._spec.folder / "oom"
        out_of_memory.unlink(missing_ok=True)
        # Podman would otherwise take Ctrl-P Ctrl-Q in the input as a wish to detach.
        no_keys = ["--detach-keys="] if self._setup.engine.is_podman else []
        child = self._client.start("start", "--attach", "--interactive", *no_keys, self._id, cwd=self._spec.folder)
        result, state = Result("stopped", None, 0.0), None
        try:
            if gate.wait_for(child, command.should_stop):
                with self._network(command.gateway):
                    own_env = {"USER": "guest", "LOGNAME": "guest", "SHELL": self._setup.shell}
                    result = gate.run_through(child, command, own_env)
        finally:
            end(child)
            with contextlib.suppress(RunnerError, _NotOurs):
                state = self._halt()
        if state is None:
            raise RunnerError("sandbox_broken", f"{self._client.name} did not confirm that the guest has stopped")
        if result.ending == "exited" and result.exit_code != state["ExitCode"]:
            raise RunnerError("sandbox_broken", f"{self._client.name} lost the guest while a command ran")
        return replace(result, limit_hit="memory" if state.get("OOMKilled") or out_of_memory.exists() else None)

    def put_secret(self, path: str, data: bytes) -> None:
        write_secret(self._spec, path, data)

    def in_force(self) -> InForce:
        return InForce(self._mounts, self._setup.limits_in_force(self._spec.limits), self._setup.not_enforced)

    def presence(self) -> Presence:
        try:
            state = self._state()
        except (RunnerError, _NotOurs):
            return Presence.UNKNOWN
        if state is None:
            return Presence.GONE
        return Presence.STOPPED if state["Status"] in _AT_REST else Presence.RUNNING

    def stop(self) -> Presence:
        try:
            return Presence.STOPPED if self._halt() else Presence.GONE
        except (RunnerError, _NotOurs):
            return Presence.UNKNOWN

    def remove(self) -> Presence:
        if (presence := self.stop()) is not Presence.STOPPED:
            return presence
        with contextlib.suppress(RunnerError):
            self._remove_relays()
            self._client.attempt("rm", "--force", "--volumes", self._id, timeout=CHANGE_TIMEOUT_S)
        return self.presence()

    def _refuse_other_mounts(self) -> None:
        """containers.conf can add host folders to every container, and no option turns that off."""
        granted = {os.path.normpath(mount.target) for mount in self._mounts}
        for found in (self._setup.engine.inspect("container", self._id) or {}).get("Mounts") or []:
            if found["Type"] in ("bind", "volume") and os.path.normpath(found["Destination"]) not in granted:
                message = f"{self._client.name} adds {found['Source']} to the guest"
                raise RunnerError("sandbox_broken", message, "take it out of `volumes` in containers.conf")

    def _state(self) -> dict[str, Any] | None:
        """``None`` when the container is confirmed gone."""
        if not self._owner:
            return None  # the label is journalled first, so nothing was made
        engine = self._setup.engine
        found = engine.inspect("container", self._id or self._name)
        if found is None:
            if engine.behind(self._client).identity != engine.identity:
                raise _NotOurs
            return None
        if (found["Config"].get("Labels") or {}).get(OWNER_LABEL) != self._owner or self._id not in ("", found["Id"]):
            raise _NotOurs
        self._id = found["Id"]
        return dict(found["State"])

    def _halt(self) -> dict[str, Any] | None:
        state = self._state()

        def at_rest() -> bool:
            nonlocal state
            state = self._state()
            return not state or state["Status"] in _AT_REST

        if state and state["Status"] not in _AT_REST:
            self._client.attempt("kill", self._id)  # it fails for a container that has just ended
            if not wait_until(at_rest, _DEATH_TIMEOUT_S):
                raise RunnerError("sandbox_broken", "the guest did not end when it was killed")
        self._loan.take_back()
        return state

    @contextlib.contextmanager
    def _network(self, gateway: Gateway | None) -> Iterator[None]:
        if gateway is None:
            yield
            return
        setup, (perl, *script) = self._setup, relay.program(gateway.ports)
        if setup.relay_image:
            shared = ["network", "userns"] if setup.engine.is_podman and setup.engine.rootless else ["network"]
            arguments = ["run", "--rm", *options.hardening(setup), f"--label={OWNER_LABEL}={self._owner}-relay"]
            arguments += [f"--{namespace}=container:{self._id}" for namespace in shared]
            arguments += [f"--entrypoint={perl}", setup.relay_image]
        else:
            arguments = ["exec", "--interactive", self._id, perl]
        if setup.engine.is_podman:
            arguments.insert(1, "--detach-keys=")
        with relay.carried_by(self._client.start(*arguments, *script, cwd=self._spec.folder), gateway):
            yield

    def _remove_relays(self) -> None:
        """Each removes itself when its input ends, but not when the machine goes down under it."""
        if self._setup.relay_image:
            label = f"--filter=label={OWNER_LABEL}={self._owner}-relay"
            if left := self._client.call("ps", "--all", "--quiet", label).split():
                self._client.attempt("rm", "--force", "--volumes", *left, timeout=CHANGE_TIMEOUT_S)
