"""One service: a command that runs in a thread, in a sandbox of its own, until it is told to stop."""

import contextlib
import ipaddress
import re
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from runner.config.services import Service
from runner.pipeline.guests.project_programs import ProjectPrograms
from runner.pipeline.guests.sandboxes import Guest
from runner.pipeline.guests.service_ports import ServicePorts
from runner.sandbox.protocol import Command, Outbound, Result
from runner.store.logs import CappedLog
from runner.text import some_of
from runner.units import KIB, format_duration

_MOST_PORTS = 32
_LONGEST_NEWS = 16 * KIB
_REACHED_AS_LOCALHOST = frozenset(map(ipaddress.ip_address, ("127.0.0.1", "0.0.0.0", "::", "::ffff:127.0.0.1")))


class ServiceProcess:
    """Its fields follow what `watch.sh` says, which the service could forge: that gains it nothing."""

    def __init__(self, service: Service, programs: ProjectPrograms, log: Path) -> None:
        self.service = service
        self.log = log
        self.ports = ServicePorts()
        self.has_listened = False
        self.is_ready = False
        self.exit_code: int | None = None
        """Its command's, which may have left a daemon behind."""
        self.result: Result | None = None
        self.error: Exception | None = None
        self.folder = "/"
        self._programs = programs
        self._stopping = threading.Event()
        self._news = b""

    @property
    def has_ended(self) -> bool:
        return bool(self.result or self.error)

    @contextlib.contextmanager
    def running(self, guest: Guest, gateway: Outbound, folder: str, seconds: float) -> Iterator[None]:
        self._not_its_own = {*gateway.ports, *(port for earlier in guest.services for port in earlier.numbers)}
        self._began = time.monotonic()
        self.folder = folder
        script = Path(__file__).with_name("watch.sh").read_text()
        with CappedLog(self.log) as self._output:
            self._output.write(f"$ {self.service.command}\n".encode(errors="replace"))
            command = Command(
                ["/bin/sh", "-c", script, "service", self.service.command, self.service.ready or ""],
                timeout=seconds,
                stdout=self._output.write,
                stderr=self._hear,
                cwd=folder,
                env=self._programs.env,
                first_on_path=self._programs.path,
                gateway=gateway,
                inbound=self.ports.inbound,
                should_stop=self._stopping.is_set,
            )
            thread = threading.Thread(target=self._run, args=(guest, command))
            thread.start()
            try:
                yield
            finally:
                self._stopping.set()
                thread.join()

    def _run(self, guest: Guest, command: Command) -> None:
        try:
            self.result = guest.run(command)
        except Exception as error:  # whoever waits for the service reports it
            self.error = error
        self.ports.is_lost |= self.has_listened

    def _hear(self, chunk: bytes) -> None:
        *lines, rest = (self._news + chunk).split(b"\n")
        self._news = rest[:_LONGEST_NEWS]
        for line in lines:
            if line.startswith(b"listening"):
                ports = (port for port in listening_ports(line) if port not in self._not_its_own)
                self.ports.numbers = sorted(ports)[:_MOST_PORTS]
                self.has_listened |= bool(self.ports.numbers)
            elif line == b"ready":
                took = format_duration(round(time.monotonic() - self._began, 1))
                where = some_of(list(map(str, self.ports.numbers)), _MOST_PORTS) or "none"
                self._output.write(f"[runner: ready after {took}; TCP ports: {where}]\n".encode())
                self.is_ready = True
            elif exited := re.fullmatch(rb"exited (\d{1,3})", line):
                self.exit_code = int(exited[1])
                self.ports.is_lost |= self.exit_code != 0
            else:  # the back end's own words
                self._output.write(line + b"\n")


def listening_ports(line: bytes) -> set[int]:
    """Those that 127.0.0.1 leads to, among addresses as /proc/net/tcp and tcp6 spell them."""
    found = re.findall(rb" ([0-9A-F]{8}|[0-9A-F]{32}):([0-9A-F]{4})\b", line)
    return {int(port, 16) for address, port in found if _address(address) in _REACHED_AS_LOCALHOST} - {0}


def _address(spelled: bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    words = [int(spelled[start : start + 8], 16) for start in range(0, len(spelled), 8)]
    return ipaddress.ip_address(struct.pack(f"<{len(words)}I", *words))
