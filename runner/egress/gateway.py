"""The host's end of every connection that a guest makes.

The guest's loopback offers a few ports: the proxy, one for each allowed port of the host's own loopback, and
one for each service that the runner answers itself. A back end listens on them and hands connections to `serve`.
"""

import contextlib
import ipaddress
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from urllib.parse import urlsplit

import h11

from runner.egress.guest_variables import proxy_variables
from runner.egress.rules import Address, HostRule, Policy, is_loopback, join_authority, split_authority
from runner.egress.upstream import Routes, UpstreamProxy
from runner.egress.wire import HEAD_TIMEOUT_S, Peer, answer, copy_stream, hang_up, tunnel, without

Service = Callable[[socket.socket], None]
Resolver = Callable[[str], list[Address]]

_FIRST_PORT = 3128
_MOST_CONNECTIONS = 256
_MOST_BLOCKED = 100
_CONNECT_TIMEOUT_S = 15
_HOP_HEADERS = (b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive", b"upgrade")


@dataclass(frozen=True)
class Decision:
    host: str
    port: int
    allowed: bool
    reason: str
    address: str | None = None
    brokered: bool = False
    """About one request to the broker, and not about a connection."""


class Denied(Exception):
    """The rules forbid this connection. The text says why."""


def resolve(host: str) -> list[Address]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ipaddress.ip_address(str(info[4][0]).partition("%")[0]) for info in found))


class Gateway:
    def __init__(
        self,
        policy: Policy,
        log: Callable[[Decision], None] = lambda decision: None,
        *,
        services: Mapping[str, Service] | None = None,
        routes: Routes | None = None,
        resolver: Resolver = resolve,
    ) -> None:
        self.policy = policy
        self.log = log
        self.on_traffic: Callable[[str, int], None] = lambda host, port: None
        """Hears of all data that passes to or from an allowed host."""
        self._routes = routes or Routes()
        self._resolver = resolver
        self._forwards = {r.port: r for r in policy.allow if r.port and not r.wildcard and is_loopback(r.host)}
        free = (port for port in range(_FIRST_PORT, 65536) if port not in self._forwards)
        self.proxy_port = next(free)
        self.service_ports = dict(zip(services or {}, free, strict=False))
        self._services = {self.service_ports[name]: service for name, service in (services or {}).items()}
        self._open: set[socket.socket] = set()
        self._slots = threading.BoundedSemaphore(_MOST_CONNECTIONS)
        self._closed = False
        self._blocked: dict[str, None] = {}
        self._blocked_lock = threading.Lock()

    @property
    def ports(self) -> list[int]:
        """What the back end must offer on the guest's loopback."""
        return [self.proxy_port, *self._forwards, *self._services]

    @property
    def blocked_hosts(self) -> list[str]:
        """The first hosts that the rules refused, each once and in order, as ``HOST:PORT``."""
        with self._blocked_lock:
            return list(self._blocked)

    def environment(self) -> dict[str, str]:
        return proxy_variables(self.proxy_port)

    def serve(self, connection: socket.socket, port: int) -> None:
        """Take over a connection that the guest made to ``port``. It returns at once."""
        if not self._slots.acquire(blocking=False):
            connection.close()
            return
        try:
            threading.Thread(target=self._serve, args=(connection, port), daemon=True).start()
        except RuntimeError:  # no thread can be had just now, which must cost only this connection
            self._slots.release()
            connection.close()

    def __enter__(self) -> "Gateway":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._closed = True
        for connection in list(self._open):
            hang_up(connection)

    def _serve(self, guest: socket.socket, port: int) -> None:
        try:
            with contextlib.suppress(OSError, h11.ProtocolError, Denied), self._tracked(guest):
                if port in self._services:
                    self._services[port](guest)
                elif port in self._forwards:
                    host = self._forwards[port].host
                    with self._reach(host, port, None) as far:
                        tunnel(guest, far, partial(self.on_traffic, host, port))
                else:
                    self._proxy(Peer(guest, h11.SERVER))
        finally:
            self._slots.release()

    @contextlib.contextmanager
    def _tracked(self, connection: socket.socket) -> Iterator[socket.socket]:
        self._open.add(connection)
        try:
            with connection:
                if self._closed:
                    raise Denied("the command has ended")
                if connection.family != socket.AF_UNIX:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                yield connection
        finally:
            self._open.discard(connection)

    def _proxy(self, guest: Peer) -> None:
        try:
            request = guest.receive(HEAD_TIMEOUT_S)
            if not isinstance(request, h11.Request):
                return
            host, port = destination(request.method, request.target)
        except (ValueError, h11.ProtocolError, TimeoutError):
            answer(guest.socket, 400, "This proxy takes CONNECT HOST:PORT, or a request for an http:// URL.\n")
            return
        tunnelled = request.method == b"CONNECT"
        target = join_authority(host, port)
        proxy = self._routes.proxy_for(host, port, tunnelled=tunnelled)
        with contextlib.ExitStack() as stack:
            try:
                far = stack.enter_context(self._reach(host, port, proxy))
                early = proxy.open_tunnel(far, host, port) if proxy and tunnelled else b""
            except Denied as denial:
                answer(guest.socket, 403, f"The sandbox blocked {target}: {denial}.\n")
                return
            except (OSError, h11.ProtocolError) as error:
                self.log(Decision(host, port, True, f"unreachable: {error}"))
                answer(guest.socket, 502, f"{target} is allowed, but could not be reached: {error}\n")
                return
            on_data = partial(self.on_traffic, host, port)
            if tunnelled:
                guest.socket.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n" + early)
                far.sendall(guest.http.trailing_data[0])
                tunnel(guest.socket, far, on_data)
            else:
                authority = join_authority(host, None if port == 80 else port)
                _forward(request, guest, Peer(far, h11.CLIENT), authority, proxy)
                on_data()
                copy_stream(far, guest.socket, on_data)

    def _reach(
        self, host: str, port: int, proxy: UpstreamProxy | None
    ) -> contextlib.AbstractContextManager[socket.socket]:
        """Decide, log, and connect to the very addresses that were judged."""
        try:
            rule, addresses = self.judge(host, port, proxied=proxy is not None)
        except Denied as denial:
            with self._blocked_lock:
                if len(self._blocked) < _MOST_BLOCKED:
                    self._blocked[join_authority(host, port)] = None
            self.log(Decision(host, port, False, str(denial)))
            raise
        if proxy:
            self.log(Decision(host, port, True, f"allowed by {rule}, through the host's proxy"))
            return self._tracked(proxy.connect())
        failure = OSError("the name has no address")
        for address in addresses:
            try:
                far = socket.create_connection((str(address), port), _CONNECT_TIMEOUT_S)
            except OSError as error:
                failure = error
                continue
            far.settimeout(None)
            self.log(Decision(host, port, True, f"allowed by {rule}", str(address)))
            return self._tracked(far)
        raise failure

    def judge(self, host: str, port: int, *, proxied: bool = False) -> tuple[HostRule, list[Address]]:
        # A name that no rule covers is never looked up: a DNS query would carry data out.
        rule = self.policy.rule_for(host, port)
        if rule is None:
            raise Denied("it is not on the allow list")
        try:
            addresses = self._resolver(host)
        except OSError:
            if not proxied:
                raise
            addresses = []  # behind a company proxy, outside names often resolve only there
        if forbidden := [address for address in addresses if not rule.may_reach(address)]:
            raise Denied(f"it leads to {forbidden[0]}, which {rule} may not reach")
        return rule, addresses


def destination(method: bytes, target: bytes) -> tuple[str, int]:
    """Where a proxy request wants to go. Raises ``ValueError`` when that is not clear."""
    if method == b"CONNECT":
        host, port = split_authority(target.decode("ascii"))
        if port is None:
            raise ValueError("CONNECT needs a port")
        return host, port
    parts = urlsplit(target.decode("ascii"))
    if parts.scheme != "http":
        raise ValueError("not an http URL")
    host, port = split_authority(parts.netloc)
    return host, port or 80


def _forward(request: h11.Request, guest: Peer, far: Peer, authority: str, proxy: UpstreamProxy | None) -> None:
    """Pass on exactly one request. A second one on the connection would reach an upstream proxy unjudged."""
    parts = urlsplit(request.target.decode())
    target = (f"http://{authority}" if proxy else "") + (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    headers = without(request.headers.raw_items(), *_HOP_HEADERS, b"expect")
    if any(name == b"transfer-encoding" for name, _ in request.headers):
        headers = without(headers, b"content-length")
    headers += [(b"Host", authority.encode()), (b"Connection", b"close"), *(proxy.headers if proxy else ())]
    far.send(h11.Request(method=request.method, target=target, headers=headers))
    if guest.http.they_are_waiting_for_100_continue:
        guest.send(h11.InformationalResponse(status_code=100, headers=[]))
    while isinstance(event := guest.receive(), h11.Data):
        far.send(event)
    far.send(h11.EndOfMessage())
