"""One sbx microVM. Killing the client leaves a command running, so the VM is stopped after each one."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from runner.errors import RunnerError
from runner.models import Model
from runner.process import end
from runner.sandbox.mounts import refuse_links
from runner.sandbox.protocol import AppliedLimit, Command, Handle, InForce, Limits, Presence, Result, Spec
from runner.sandbox.sbx.cli import Sbx
from runner.sandbox.sbx.guest import GuestFacts, join_bundles
from runner.sandbox.sbx.layout import Layout
from runner.sandbox.sbx.machine import Machine
from runner.sandbox.sbx.policy import EVERYTHING, Rules
from runner.sandbox.stdio import launcher, relay
from runner.sandbox.stdio.client import CHANGE_TIMEOUT_S
from runner.units import GIB, MIB

LEAST_MEMORY = 512 * MIB
NOTHING_SHARED = ("--skills", "off", "--static-mcp", "none", "--deny-network", EVERYTHING)
_MOST_DEFAULT_MEMORY = 32 * GIB
_STATUS_LOST = b"inspect exec"


class SbxConfig(Model):
    """What preflight found."""

    sbx: Sbx
    template: str | None = None
    model_host: str | None = None
    """With the secret that sbx stores: the host to which its proxy adds it."""

    def create_options(self, agent: str) -> list[str]:
        return [*NOTHING_SHARED, "--pull", "missing", *(["--template", self.template] if self.template else []), agent]


def most_memory() -> int:
    """sbx refuses a VM above three quarters of the host's memory. This is below that however sbx rounds."""
    host_mib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // MIB
    return max(host_mib // 4 * 3 * MIB, LEAST_MEMORY)


def size_of(limits: Limits) -> dict[str, int | None]:
    """What a VM can be given."""
    memory = limits.memory if "memory" in limits.required else min(limits.memory, _MOST_DEFAULT_MEMORY)
    memory = min(max(memory, LEAST_MEMORY), most_memory())
    return {"memory": memory // MIB * MIB, "cpus": math.ceil(limits.cpus) if limits.cpus else None}


class SbxSandbox(Machine):
    """`Machine` alone serves recovery. The rest needs a sandbox that this process has provisioned."""

    def provision(self, config: SbxConfig, spec: Spec, remember: Callable[[Handle], None]) -> None:
        self._config = config
        self._spec = spec
        self._layout = Layout.of(spec)
        self._rules = Rules(self.sbx, self.name)
        size = size_of(spec.limits)
        # Only the `codex` kit declares the OpenAI secret, so every other guest gets the plain one.
        arguments = ["--memory", f"{(size['memory'] or 0) // MIB}m", "--cpus", str(size["cpus"] or 0)]
        arguments += [*config.create_options("codex" if config.model_host else "shell"), *self._layout.arguments()]
        row = self.create(arguments, str(spec.workspace.source), remember)
        if extra := self._layout.not_asked_for(row.get("mounts") or []):
            raise RunnerError("sandbox_broken", f"sbx shares more than it was asked to: {extra[0]}", "sbx diagnose")
        self._rules.confirm_closed()
        self._guest = GuestFacts.parse(self._exec([], GuestFacts.command()))
        if self._layout.files:
            self._exec(["-u", "root"], self._layout.link_command())

    def run(self, command: Command) -> Result:
        refuse_links(self._spec)
        self._require_ours()
        host = self._config.model_host if command.calls_model else None
        stderr_tail = bytearray()
        pass_on = command.stderr
        if self._config.model_host:  # its rules change between commands
            self._rules.confirm_closed()

        def stderr(chunk: bytes) -> None:
            stderr_tail[:] = (stderr_tail + chunk)[-400:]
            pass_on(chunk)

        result = Result("stopped", None, 0.0)
        first_program = [*self._guest.without_sbxs_variables(), *launcher.LAUNCHER]
        with self._rules.open_for(host) if host else contextlib.nullcontext():
            child = self.sbx.start("exec", "-i", self.name, "--", *first_program)
            try:
                if launcher.wait_for(child, command.should_stop):
                    command = self._trusting_proxy(command) if host else command
                    with self._network(command, host):
                        result = launcher.run_through(child, replace(command, stderr=stderr), {})
            finally:
                end(child)
                if stopped := self.stop() in (Presence.STOPPED, Presence.GONE):
                    self._layout.put_back()
        if not stopped:
            raise RunnerError("sandbox_broken", "sbx did not confirm that the guest has stopped", "sbx diagnose")
        if result.exit_code and _STATUS_LOST in stderr_tail and b"context deadline exceeded" in stderr_tail:
            raise RunnerError("sandbox_broken", "sbx lost the exit status of a command", "sbx diagnose")
        return result

    def put_secret(self, path: str, data: bytes) -> None:
        """Piped in, since `sbx cp` keeps the host's user id, which the guest's user need not have."""
        self._require_ours()
        self._exec(["-i"], ["/bin/sh", "-c", 'umask 077 && rm -f "$1" && cat >"$1"', "sh", path], data)

    def in_force(self) -> InForce:
        layout = self._layout
        values = {**size_of(self._spec.limits), "processes": None}
        limits = {
            name: AppliedLimit(value, bool(value), "VM size" if value else "none") for name, value in values.items()
        }
        not_enforced = ["no_root_in_guest", "read_only_root", *(["read_only_git_pointer"] if layout.pinned else [])]
        return InForce(
            [layout.workspace, *layout.folders, *layout.files], limits, not_enforced, outer_proxy=self._guest.proxy
        )

    def _require_ours(self) -> None:
        if not self.row():
            raise RunnerError("sandbox_broken", f"the sandbox {self.name} is gone", "sbx diagnose")

    def _exec(self, options: list[str], argv: list[str], stdin: bytes = b"") -> str:
        return self.sbx.call("exec", *options, self.name, "--", *argv, stdin=stdin, timeout=CHANGE_TIMEOUT_S)

    def _trusting_proxy(self, command: Command) -> Command:
        """sbx's proxy ends the TLS to add its secret, so a bundle from the host must not displace its authority."""
        join, joined = join_bundles(command.env)
        if joined:
            self._exec([], join)
        return replace(command, env={**command.env, **joined})

    @contextlib.contextmanager
    def _network(self, command: Command, model_host: str | None) -> Iterator[None]:
        if command.gateway is None:
            yield
            return
        program = relay.program(command.gateway.ports, model_host and f"{model_host}:443={self._guest.proxy}")
        with relay.serving(self.sbx.start("exec", "-i", self.name, "--", *program), command.gateway, command.inbound):
            yield
