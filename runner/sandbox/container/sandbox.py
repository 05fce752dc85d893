"""One container. It is started anew for each command, which is its first process, so nothing outlives a command."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from runner.errors import RunnerError
from runner.process import end, wait_until
from runner.sandbox.container import options
from runner.sandbox.container.chown import ChownPlan
from runner.sandbox.container.options import GUEST_ID_UNDER_ROOT, OWNER_LABEL, ContainerConfig
from runner.sandbox.mounts import refuse_links, write_secret
from runner.sandbox.protocol import Command, Handle, InForce, Mount, Presence, Result, Spec
from runner.sandbox.stdio import launcher, relay
from runner.sandbox.stdio.client import CHANGE_TIMEOUT_S

_NOT_RUNNING = ("created", "configured", "initialized", "exited", "stopped", "dead")
_DEATH_TIMEOUT_S = 15


class _NotOurs(Exception):
    pass


class ContainerSandbox:
    _spec: Spec
    _mounts: list[Mount]
    _stale_oom_flag = False

    def __init__(self, config: ContainerConfig, name: str, handle: Handle) -> None:
        self._config = config
        self._client = config.engine.client
        self._name = name
        self._owner: str | None = handle.get("owner")
        self._id: str = handle.get("id", "")
        self._chown_plan = ChownPlan(**handle.get("loan", {}))

    @classmethod
    def create(cls, config: ContainerConfig, spec: Spec, remember: Callable[[Handle], None]) -> "ContainerSandbox":
        chown_plan = ChownPlan.of(spec) if config.uid == GUEST_ID_UNDER_ROOT else ChownPlan()
        handle: Handle = {"owner": os.urandom(16).hex(), "loan": chown_plan.model_dump(mode="json")}
        remember(handle)
        mounts = [*options.write_etc(config, spec.folder), spec.workspace, *spec.mounts]
        arguments = [
            f"--name={spec.name}",
            f"--label={OWNER_LABEL}={handle['owner']}",
            f"--entrypoint={launcher.LAUNCHER[0]}",
        ]
        arguments += [*options.for_guest(config, spec.limits, mounts), config.image, *launcher.LAUNCHER[1:]]
        handle = {**handle, "id": config.engine.client.call("create", *arguments, timeout=CHANGE_TIMEOUT_S).split()[-1]}
        remember(handle)
        sandbox = cls(config, spec.name, handle)
        sandbox._spec = spec
        sandbox._mounts = mounts
        if config.engine.is_podman:
            sandbox._refuse_other_mounts()
        return sandbox

    def run(self, command: Command) -> Result:
        refuse_links(self._spec)
        self._chown_plan.give_to_guest()
        # On cgroup v1, Podman's monitor tells of a kill for memory only by this file in its working folder.
        out_of_memory = self._spec.folder / "oom"
        out_of_memory.unlink(missing_ok=True)
        no_keys = options.never_detach(self._config.engine)
        child = self._client.start("start", "--attach", "--interactive", *no_keys, self._id, cwd=self._spec.folder)
        result = Result("stopped", None, 0.0)
        state = None
        try:
            if launcher.wait_for(child, command.should_stop):
                with self._network(command):
                    own_env = {"USER": "guest", "LOGNAME": "guest", "SHELL": self._config.shell}
                    result = launcher.run_through(child, command, own_env)
        finally:
            end(child)
            with contextlib.suppress(RunnerError, _NotOurs):
                state = self._halt()
        if state is None:
            raise RunnerError("sandbox_broken", f"{self._client.name} did not confirm that the guest has stopped")
        if result.ending == "exited" and result.exit_code != state["ExitCode"]:
            raise RunnerError("sandbox_broken", f"{self._client.name} lost the guest while a command ran")
        # Podman 5 never clears this flag. Once it is set, only a kill of the command itself tells of another time.
        flagged = state.get("OOMKilled") and (not self._stale_oom_flag or result.exit_code == 128 + signal.SIGKILL)
        self._stale_oom_flag = self._config.engine.is_podman and bool(state.get("OOMKilled"))
        return replace(result, limit_hit="memory" if flagged or out_of_memory.exists() else None)

    def put_secret(self, path: str, data: bytes) -> None:
        write_secret(self._spec, path, data)

    def in_force(self) -> InForce:
        return InForce(self._mounts, self._config.limits_in_force(self._spec.limits), self._config.not_enforced)

    def presence(self) -> Presence:
        try:
            state = self._state()
        except (RunnerError, _NotOurs):
            return Presence.UNKNOWN
        if state is None:
            return Presence.GONE
        return Presence.STOPPED if state["Status"] in _NOT_RUNNING else Presence.RUNNING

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
            self._client.try_call("rm", "--force", "--volumes", self._id, timeout=CHANGE_TIMEOUT_S)
        return self.presence()

    def _refuse_other_mounts(self) -> None:
        """containers.conf can add host folders to every container, and no option turns that off."""
        granted = {os.path.normpath(mount.target) for mount in self._mounts}
        for found in (self._config.engine.inspect("container", self._id) or {}).get("Mounts") or []:
            if found["Type"] in ("bind", "volume") and os.path.normpath(found["Destination"]) not in granted:
                message = f"{self._client.name} adds {found['Source']} to the guest"
                raise RunnerError("sandbox_broken", message, "take it out of `volumes` in containers.conf")

    def _state(self) -> dict[str, Any] | None:
        """``None`` when the container is confirmed gone."""
        if not self._owner:
            return None  # the label is journalled first, so nothing was made
        engine = self._config.engine
        found = engine.inspect("container", self._id or self._name)
        if found is None:
            if engine.query(self._client).identity != engine.identity:
                raise _NotOurs
            return None
        if (found["Config"].get("Labels") or {}).get(OWNER_LABEL) != self._owner or self._id not in ("", found["Id"]):
            raise _NotOurs
        self._id = found["Id"]
        return dict(found["State"])

    def _halt(self) -> dict[str, Any] | None:
        state = self._state()

        def has_stopped() -> bool:
            nonlocal state
            state = self._state()
            return not state or state["Status"] in _NOT_RUNNING

        if state and state["Status"] not in _NOT_RUNNING:
            self._client.try_call("kill", self._id)  # it fails for a container that has just ended
            if not wait_until(has_stopped, _DEATH_TIMEOUT_S):
                raise RunnerError("sandbox_broken", "the guest did not end when it was killed")
        self._chown_plan.restore()
        return state

    @contextlib.contextmanager
    def _network(self, command: Command) -> Iterator[None]:
        if (gateway := command.gateway) is None:
            yield
            return
        config = self._config
        (perl, *script) = relay.program(gateway.ports)
        if config.relay_image:
            shared = ["network", "userns"] if config.engine.is_podman and config.engine.rootless else ["network"]
            arguments = ["run", "--rm", *options.hardening(config), f"--label={OWNER_LABEL}={self._owner}-relay"]
            arguments += [f"--{namespace}=container:{self._id}" for namespace in shared]
            arguments += [f"--entrypoint={perl}", config.relay_image]
        else:
            arguments = ["exec", "--interactive", self._id, perl]
        arguments[1:1] = options.never_detach(config.engine)
        with relay.serving(self._client.start(*arguments, *script, cwd=self._spec.folder), gateway, command.inbound):
            yield

    def _remove_relays(self) -> None:
        """Each removes itself when its input ends, but not when the machine goes down under it."""
        if self._config.relay_image:
            label = f"--filter=label={OWNER_LABEL}={self._owner}-relay"
            if left := self._client.call("ps", "--all", "--quiet", label).split():
                self._client.try_call("rm", "--force", "--volumes", *left, timeout=CHANGE_TIMEOUT_S)
