"""One bubblewrap sandbox: starting a command in it, and making sure that the command is gone."""

import contextlib
import hashlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from runner.errors import RunnerError
from runner.files import write_atomically
from runner.process import ProcessIdentity, end, spawn, supervise, wait_until
from runner.sandbox.bubblewrap import seccomp
from runner.sandbox.bubblewrap.cgroups import plan_groups, remove_group
from runner.sandbox.bubblewrap.limits import Limiter
from runner.sandbox.bubblewrap.root import (
    ISOLATION,
    HostView,
    checkout_links,
    copied_in,
    mount_arguments,
    tool_mounts,
    write_etc,
)
from runner.sandbox.bubblewrap.toolchains import system_mounts
from runner.sandbox.mounts import refuse_links, write_secret
from runner.sandbox.protocol import (
    GUEST_HOME,
    HOST_GRACE_S,
    KILL_AFTER_S,
    Command,
    Handle,
    InForce,
    Mount,
    Presence,
    Result,
    Spec,
)
from runner.text import one_line

_START_TIMEOUT_S = 30
_DEATH_TIMEOUT_S = 15

# --die-with-parent is armed late in bubblewrap's start. So the command waits for a word from the runner,
# which a runner that died in between never says.
_LAUNCHER = 'printf .; read -r word || exit 125; exec "$@"'


class BubblewrapSandbox:
    _view: HostView
    _spec: Spec
    _limiter: Limiter

    def __init__(self, folder: Path, handle: Handle) -> None:
        self._folder = folder
        self._groups = [Path(group) for group in handle.get("cgroups", [])]
        self._boot = handle.get("boot")
        self._init_file = folder / "init.json"
        self._starting = folder / "starting"
        # In every command's arguments. The folder's path holds the sandbox's random name.
        self.mark = f"sandbox-{hashlib.sha256(bytes(folder)).hexdigest()[:24]}"

    @classmethod
    def create(cls, view: HostView, spec: Spec, remember: Callable[[Handle], None]) -> "BubblewrapSandbox":
        groups = plan_groups(spec.name, spec.limits)
        handle = {"cgroups": sorted({str(group.folder) for group in groups.values()}), "boot": _boot_id()}
        remember(handle)
        sandbox = cls(spec.folder, handle)
        sandbox._provision(view, spec, Limiter(spec.limits, groups))
        return sandbox

    def _provision(self, view: HostView, spec: Spec, limiter: Limiter) -> None:
        self._view = view
        self._spec = spec
        self._limiter = limiter
        self._shell = self._host_tool("bash") or "/bin/sh"
        self._etc = write_etc(spec.folder, self._shell)
        tools = tool_mounts(view.tools, spec)
        self._granted = [*tools, spec.workspace, *spec.mounts]
        self._in_home = [mount for mount in tools if mount.target.startswith(f"{GUEST_HOME}/")]
        self._mounts = [*self._etc, *self._granted]
        self._links = checkout_links(view.tools, spec, [*self._mounts, *system_mounts()])

    def run(self, command: Command) -> Result:
        with _network(command) as open_ports, self._started(command) as (child, init):
            open_ports(init.pid)
            began = time.monotonic()

            def should_stop() -> bool:
                return command.should_stop() or self._limiter.exceeded()

            ending = supervise(
                child,
                timeout=command.timeout + HOST_GRACE_S,
                stdin=b"go\n" + command.stdin,
                stdin_from=command.stdin_from,
                stdout=command.stdout,
                stderr=command.stderr,
                should_stop=should_stop,
            )
            took = time.monotonic() - began
            hit = self._limiter.hit()
        if ending == "deadline":
            return Result("host_deadline", None, took, hit)
        if ending == "stopped":
            killed_for_limit = self._limiter.exceeded()
            return Result("exited", 137, took, hit) if killed_for_limit else Result("stopped", None, took, hit)
        if took >= command.timeout and child.returncode in (124, 137):
            return Result("guest_deadline", None, took, hit)
        return Result("exited", child.returncode, took, hit)

    def put_secret(self, path: str, data: bytes) -> None:
        write_secret(self._spec, path, data)

    def in_force(self) -> InForce:
        not_enforced = [*self._view.not_enforced, *self._limiter.not_enforced]
        return InForce([*system_mounts(), *self._mounts], self._limiter.in_force(), not_enforced)

    def unlinked_bytes(self, devices: Collection[int]) -> int:
        return self._limiter.unlinked_bytes(devices)

    def presence(self) -> Presence:
        try:
            init = self._recorded_init()
        except (OSError, ValueError, TypeError):
            # The file is not synced, since no process survives the crash that could tear it.
            return Presence.UNKNOWN if self._boot == _boot_id() else Presence.STOPPED
        if init and init.is_alive():
            return Presence.RUNNING
        return Presence.STOPPED if any(path.exists() for path in (self._folder, *self._groups)) else Presence.GONE

    def stop(self) -> Presence:
        if self._starting.exists():
            # A bubblewrap that dies with its runner while it starts leaves a child, which waits for it for ever.
            for unrecorded in _processes_with(self.mark):
                _kill(unrecorded)
        if self.presence() is Presence.RUNNING and (init := self._recorded_init()):
            _kill(init)
        return self.presence()

    def remove(self) -> Presence:
        if (presence := self.stop()) is Presence.STOPPED and all(map(remove_group, self._groups)):
            shutil.rmtree(self._folder, ignore_errors=True)
            return self.presence()
        return presence

    def _recorded_init(self) -> ProcessIdentity | None:
        try:
            recorded = self._init_file.read_bytes()
        except FileNotFoundError:
            return None
        # Only a power cut leaves it empty, and no process survives one.
        return ProcessIdentity(**json.loads(recorded)) if recorded else None

    @contextlib.contextmanager
    def _started(self, command: Command) -> Iterator[tuple["subprocess.Popen[bytes]", ProcessIdentity]]:
        """Start bubblewrap as far as the launcher, which waits.

        The calling thread starts it and waits for it, since --die-with-parent fires when that thread ends.
        """
        with contextlib.ExitStack() as stack:
            copies = stack.enter_context(copied_in(self._etc, self._granted))
            # Options go through a file, so that no variable's value shows in the host's process list.
            words = b"".join(os.fsencode(word) + b"\0" for word in self._options(command, copies))
            files = {"--args": stack.enter_context(_in_memory(words))}
            if self._view.seccomp != "off":
                rules = seccomp.program(nesting=self._view.seccomp == "nesting")
                files["--seccomp"] = stack.enter_context(_in_memory(rules))
            info, info_end = os.pipe()
            block_end, block = os.pipe()
            stack.callback(os.close, info)
            stack.callback(os.close, block)
            passed = {**files, "--info-fd": info_end, "--block-fd": block_end}
            try:
                argv = [str(self._view.program), *(str(word) for pair in passed.items() for word in pair), "--"]
                argv = [*self._limiter.join_prefix(), *argv, *self._launcher(command)]
                self._starting.touch()
                child = spawn(argv, env={}, cwd="/", pass_fds=(*passed.values(), *copies))
            finally:
                os.close(info_end)
                os.close(block_end)
            stack.callback(end, child)
            init = ProcessIdentity.of(json.loads(_read_until(info, b"}", child))["child-pid"])
            if init is None:
                raise _broken(child)
            stack.callback(self._limiter.release)
            stack.callback(_kill_or_raise, init)
            write_atomically(self._init_file, json.dumps(asdict(init)).encode(), sync=False)
            self._starting.unlink()
            with contextlib.suppress(BrokenPipeError, ProcessLookupError):  # the next read tells why it died
                self._limiter.admit(init.pid)
                os.write(block, b".")
            assert child.stdout
            _read_until(child.stdout.fileno(), b".", child)
            yield child, init

    def _options(self, command: Command, copies: dict[int, Mount]) -> list[str]:
        refuse_links(replace(self._spec, mounts=[*self._in_home, *self._spec.mounts]))
        environment = {
            "PATH": ":".join([*command.first_on_path, *self._view.tools.path]),
            "HOME": GUEST_HOME,
            "USER": "guest",
            "LOGNAME": "guest",
            "SHELL": self._shell,
            "LANG": "C.UTF-8",
            **self._view.tools.env,
            **(command.gateway.environment() if command.gateway else {}),
            **command.env,
        }
        variables = [word for name, value in environment.items() for word in ("--setenv", name, value)]
        files = [word for descriptor, mount in copies.items() for word in ("--file", str(descriptor), mount.target)]
        copied = {mount.target for mount in copies.values()}
        mounts = [*(mount for mount in self._etc if mount.target not in copied), *self._granted]
        return [*ISOLATION, *files, *mount_arguments(mounts, self._links), *variables, "--chdir", command.cwd]

    def _launcher(self, command: Command) -> list[str]:
        deadline = [self._host_tool("timeout") or "timeout", "-k", str(KILL_AFTER_S), f"{command.timeout + 0.001:.3f}"]
        return ["/bin/sh", "-c", _LAUNCHER, self.mark, *deadline, *command.argv]

    def _host_tool(self, name: str) -> str | None:
        """A program that the guest cannot replace."""
        entries = [entry for entry in self._view.tools.path if not entry.startswith(self._spec.workspace.target)]
        return shutil.which(name, path=":".join(["/usr/bin", "/bin", *entries]))


def _network(command: Command) -> contextlib.AbstractContextManager[Callable[[int], None]]:
    if command.gateway is None:
        return contextlib.nullcontext(lambda pid: None)
    from runner.sandbox.bubblewrap.network import bridge

    return bridge(command.gateway, command.inbound)


@contextlib.contextmanager
def _in_memory(data: bytes) -> Iterator[int]:
    with open(os.memfd_create("bwrap"), "w+b") as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _processes_with(argument: str) -> Iterator[ProcessIdentity]:
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            process = ProcessIdentity.of(int(pid))
            if process and argument.encode() in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                yield process


def _kill(init: ProcessIdentity) -> bool:
    """The kernel ends every process in the namespace before its first one is gone."""
    init.send(signal.SIGKILL)
    return wait_until(lambda: not init.is_alive(), _DEATH_TIMEOUT_S)


def _kill_or_raise(init: ProcessIdentity) -> None:
    if not _kill(init):
        raise RunnerError("sandbox_broken", f"the guest (pid {init.pid}) did not end when it was killed")


def _read_until(descriptor: int, last: bytes, child: "subprocess.Popen[bytes]") -> bytes:
    data = b""
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    while last not in data:
        if not waiting.poll(_START_TIMEOUT_S * 1000) or not (chunk := os.read(descriptor, 4096)):
            raise _broken(child)
        data += chunk
    return data


def _broken(child: "subprocess.Popen[bytes]") -> RunnerError:
    output = bytearray()
    supervise(child, timeout=1, stdout=output.extend, stderr=output.extend)
    cause = one_line(output.decode(errors="replace"), 400) or "it gave no answer"
    return RunnerError("sandbox_broken", f"the sandbox did not start: {cause}", "runner doctor")
