"""One E2B sandbox. Each command gets a new machine, which is killed after it, so nothing outlives a command."""

import contextlib
import math
import os
import shlex
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import replace
from typing import Any

import e2b

from runner.egress.rules import HostRule, is_loopback, literal_address
from runner.errors import Refusal, RunnerError
from runner.process import TICK_S, Sink
from runner.sandbox.e2b import MEMORY_STEP, service, transfer
from runner.sandbox.e2b.service import OWNER_KEY, REQUEST_TIMEOUT_S, translated_errors
from runner.sandbox.mounts import refuse_links
from runner.sandbox.protocol import (
    GUEST_SUPPORT,
    HOST_GRACE_S,
    AppliedLimit,
    BackendInfo,
    Command,
    Handle,
    InForce,
    Presence,
    Result,
    Spec,
)
from runner.sandbox.stdio import launcher
from runner.units import GIB, KIB, MIB

_TRANSIT = f"{GUEST_SUPPORT}/transit"
_TRANSFER_S = 300
"""For the way there, and again for the way back. E2B itself ends a machine that outlasts all that."""
_DISK_POLL_S = 1
_MOST_DOWNLOADED = 4 * GIB


class E2BSandbox:
    _spec: Spec
    _remember: Callable[[Handle], None]
    _size: "e2b.SandboxInfo | None" = None
    _dns_was_open = False

    def __init__(self, info: BackendInfo, handle: Handle) -> None:
        self._info = info
        self._handle = handle

    @classmethod
    def create(cls, info: BackendInfo, spec: Spec, remember: Callable[[Handle], None]) -> "E2BSandbox":
        sandbox = cls(info, {"owner": os.urandom(16).hex()})
        sandbox._spec = spec
        sandbox._remember = remember
        remember(sandbox._handle)
        return sandbox

    def run(self, command: Command) -> Result:
        refuse_links(self._spec)
        try:
            with translated_errors("start a machine"):
                machine = self._start(command)
            with translated_errors("take the files"):
                self._upload(machine, command)
            with translated_errors("run the command"):
                result = self._run_command(machine, command)
            with translated_errors("give the files back"):
                fits = result.limit_hit is None and self._download(machine)
        finally:
            presence = self.stop()
        if presence is not Presence.GONE:
            raise RunnerError("sandbox_broken", "E2B did not confirm that the machine has ended", "runner recover")
        return result if fits else replace(result, limit_hit="disk")

    def put_secret(self, path: str, data: bytes) -> None:
        raise RunnerError("sandbox_broken", "no secret is sent to E2B")

    def in_force(self) -> InForce:
        limits = self._spec.limits
        size = self._size
        applied_limits = {
            "memory": AppliedLimit(size.memory_mb * MIB, True, "VM size")
            if size
            else AppliedLimit(None, False, "none"),
            "cpus": AppliedLimit(size.cpu_count, True, "VM size") if size else AppliedLimit(None, False, "none"),
            "processes": AppliedLimit(limits.processes, True, "rlimit"),
            **({"disk": AppliedLimit(limits.disk, True, "polled")} if limits.disk else {}),
        }
        not_enforced = [*self._info.not_enforced, *(["closed_dns"] if self._dns_was_open else [])]
        return InForce([self._spec.workspace, *self._spec.mounts], applied_limits, not_enforced)

    def presence(self) -> Presence:
        try:
            return Presence.RUNNING if self._ours() else Presence.GONE
        except RunnerError:
            return Presence.UNKNOWN

    def stop(self) -> Presence:
        """The files that matter are on this machine, so stopping is removing."""
        try:
            if not (machines := self._ours()):
                return Presence.GONE
            with translated_errors("end a machine"):
                for machine in machines:
                    e2b.Sandbox.kill(machine, request_timeout=REQUEST_TIMEOUT_S)
        except RunnerError:
            return Presence.UNKNOWN
        return self.presence()

    def remove(self) -> Presence:
        return self.stop()

    def _ours(self) -> list[str]:
        owner = self._handle.get("owner")
        known = self._handle.get("id")
        if not owner:
            return []  # the owner is journalled first, so nothing was made
        if service.account() != self._info.details["account"]:
            raise RunnerError("sandbox_broken", "the machine was started with another key of E2B")
        with translated_errors("list the machines"):
            found = service.machines_of(owner)
            # A listing can lag behind, so the id is asked for as well.
            if known and known not in found and (its_owner := service.owner_of(known)) is not None:
                if its_owner != owner:
                    raise RunnerError("sandbox_broken", f"the machine {known} is not ours")
                found.append(known)
        return found

    def _start(self, command: Command) -> e2b.Sandbox:
        limits = self._spec.limits
        size = {}
        if "memory" in limits.required:
            size["memory_mb"] = limits.memory // MEMORY_STEP * MEMORY_STEP // MIB
        if limits.cpus:
            size["cpu_count"] = int(limits.cpus)
        rules = command.gateway.policy.allow if command.gateway else ()
        options: dict[str, Any] = {**size, **_network(rules)}
        # Beside any domain, E2B allows all traffic to a public resolver, which takes a guest's queries to any zone.
        self._dns_was_open |= any(not literal_address(rule.host) for rule in rules)
        try:
            machine = e2b.Sandbox.create(
                self._info.details["template"],
                timeout=math.ceil(command.timeout) + HOST_GRACE_S + 2 * _TRANSFER_S,
                metadata={OWNER_KEY: self._handle["owner"], "sandboxed.name": self._spec.name},
                idempotency_key=os.urandom(16).hex(),  # the SDK retries, which must not start a second machine
                request_timeout=REQUEST_TIMEOUT_S,
                **options,
            )
        except e2b.SandboxException as error:
            if getattr(error, "status_code", None) not in (400, 404):
                raise
            fix = "check that the template in --image exists, and allows this --memory, --cpus and --timeout"
            raise Refusal("no_sandbox", f"E2B refuses to start this machine: {error}", fix) from None
        self._handle = {**self._handle, "id": machine.sandbox_id}
        self._remember(self._handle)
        self._size = machine.get_info()
        for key, flag in (("memory_mb", "--memory"), ("cpu_count", "--cpus")):
            if getattr(self._size, key) > size.get(key, math.inf):
                raise Refusal("limit_not_enforced", f"e2b cannot hold this template to {flag}", f"raise {flag}")
        return machine

    def _upload(self, machine: e2b.Sandbox, command: Command) -> None:
        mounts = [self._spec.workspace, *self._spec.mounts]
        for name, writable in (("given.tar", False), ("work.tar", True)):
            with tempfile.TemporaryFile(dir=self._spec.folder) as archive:
                transfer.pack((mount for mount in mounts if mount.writable == writable), archive)
                machine.files.write(f"{_TRANSIT}/{name}", archive, user="root", request_timeout=_TRANSFER_S)
        script = f"{launcher.NEW_LINE}; ".encode() + launcher.script_for(replace(command, gateway=None), {})
        for name, data in (("command", script), ("stdin", command.stdin)):
            machine.files.write(f"{_TRANSIT}/{name}", data, user="root")
        folders = shlex.join(mount.target for mount in mounts if mount.writable)
        # Root owns what is read-only, and the template's user the rest.
        steps = [f"mkdir -p {folders}", f"chmod 777 {folders}", f"chmod -R a+rX {_TRANSIT}"]
        _call(machine, " && ".join([*steps, f"tar -xof {_TRANSIT}/given.tar -C /"]), "root")
        _call(machine, f"tar -xof {_TRANSIT}/work.tar -C /", None)

    def _run_command(self, machine: e2b.Sandbox, command: Command) -> Result:
        # What is left in the background would keep the streams open, so the user's processes are ended with it.
        line = (
            f"ulimit -u {self._spec.limits.processes} 2>/dev/null; "
            f'env -i PATH="$PATH" /bin/sh {_TRANSIT}/command <{_TRANSIT}/stdin; '
            "status=$?; kill -KILL -1 2>/dev/null; exit $status"
        )
        began = time.monotonic()
        most = command.timeout + HOST_GRACE_S
        process = machine.commands.run(line, background=True, timeout=most + HOST_GRACE_S, retain_output=False)
        exit_code: futures.Future[int] = futures.Future()
        following = True
        next_poll = began + _DISK_POLL_S

        def forward(sink: Sink) -> Callable[[str], None]:
            def write(text: str) -> None:
                if following:
                    sink(text.encode())

            return write

        def wait() -> None:
            try:
                process.wait(on_stdout=forward(command.stdout), on_stderr=forward(command.stderr))
                exit_code.set_result(0)
            except e2b.CommandExitException as ended:
                exit_code.set_result(ended.exit_code)
            except Exception as error:
                exit_code.set_exception(error)

        threading.Thread(target=wait, daemon=True).start()
        try:
            while not futures.wait([exit_code], TICK_S).done:
                took = time.monotonic() - began
                if command.should_stop():
                    return Result("stopped", None, took)
                if took >= most:
                    return Result("host_deadline", None, took)
                if time.monotonic() >= next_poll:
                    if self._is_past_disk(machine):
                        return Result("exited", 137, took, "disk")
                    next_poll = time.monotonic() + _DISK_POLL_S
        finally:
            following = False
        return launcher.result_of(command, exit_code.result(), time.monotonic() - began)

    def _is_past_disk(self, machine: e2b.Sandbox) -> bool:
        if not (limit := self._spec.limits.disk):
            return False
        output = _call(machine, f"cd / && du -sk {self._writable()} 2>/dev/null; true", "root", _DISK_POLL_S * 10)
        return sum(int(word) * KIB for word in output.split() if word.isdecimal()) >= limit

    def _download(self, machine: e2b.Sandbox) -> bool:
        """False when there is more than the disk limit allows."""
        most = self._spec.limits.disk or _MOST_DOWNLOADED
        if self._is_past_disk(machine):
            return False
        # Exit code 1 is a file that changed meanwhile, as under a command that was stopped.
        _call(machine, f"tar -cf {_TRANSIT}/back.tar -C / {self._writable()} || [ $? = 1 ]", "root")
        deadline = time.monotonic() + _TRANSFER_S
        download = machine.files.read(f"{_TRANSIT}/back.tar", format="stream", user="root")
        with contextlib.closing(download), tempfile.TemporaryFile(dir=self._spec.folder) as archive:
            for chunk in download:
                archive.write(chunk)
                if archive.tell() > 2 * most:  # with room for the archive's own headers
                    return False
                if time.monotonic() > deadline:
                    raise TimeoutError("it takes too long")
            archive.seek(0)
            return transfer.unpack(archive, [self._spec.workspace, *self._spec.mounts], most)

    def _writable(self) -> str:
        mounts = (self._spec.workspace, *self._spec.mounts)
        return shlex.join(mount.target.lstrip("/") for mount in mounts if mount.writable)


def _call(machine: e2b.Sandbox, line: str, user: str | None, timeout: float = _TRANSFER_S) -> str:
    return machine.commands.run(line, user=user, timeout=timeout).stdout


def _network(rules: Sequence[HostRule]) -> dict[str, Any]:
    """No connection can be carried to the gateway, so its rules become E2B's own, which know no ports."""
    if not rules:
        return {"allow_internet_access": False}
    if odd := next((rule for rule in rules if rule.port or is_loopback(rule.host)), None):
        raise Refusal("limit_not_enforced", f"e2b cannot allow one port alone, as in {odd}", "name only the host")
    return {"network": {"deny_out": ["0.0.0.0/0"], "allow_out": [str(rule) for rule in rules]}}
