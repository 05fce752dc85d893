"""The broker: the guest asks with a key that is good for one run, and the host adds the login."""

import json
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h11
import urllib3

from runner.agents.protocol import Credentials
from runner.credentials import broker_rules
from runner.credentials.broker_rules import Rejected
from runner.credentials.secrets import Secrets
from runner.credentials.wire_formats import WIRE_FORMATS, WireFormat
from runner.egress.gateway import Decision
from runner.egress.rules import HostRule
from runner.egress.upstream import Routes
from runner.egress.wire import HEAD_TIMEOUT_S, Peer, answer
from runner.errors import Refusal
from runner.units import KIB, MIB, format_size

BODY_LIMIT = 32 * MIB
_BODIES_AT_ONCE = 4
_TIMEOUT = urllib3.Timeout(connect=15, read=600)
_MALFORMED = "the request is malformed, too large or too slow"
_NO_RETRY = [("x-should-retry", "false")]


class Broker:
    def __init__(
        self,
        upstream: str,
        credentials: Credentials,
        login_file: Path | None,
        *,
        max_requests: int | None,
        restricted: bool,
        routes: Routes,
    ) -> None:
        """``upstream`` is https, or http on loopback. ``restricted`` refuses what would run on the server."""
        self.key = f"run-key-{secrets.token_urlsafe(32)}"
        self.requests = 0
        self.exhausted = False
        self.log: Callable[[Decision], None] = lambda decision: None
        self.on_traffic: Callable[[], None] = lambda: None
        self._upstream = upstream
        self._host = HostRule.for_url(upstream)
        self._credentials = credentials
        self._formats = [WIRE_FORMATS[name] for name in credentials.wire_formats]
        self._login_file = login_file
        self._first_login = credentials.read(login_file)
        self._max_requests = max_requests
        self._restricted = restricted
        self._secrets = Secrets()
        self._lock = threading.Lock()
        self._room = threading.Semaphore(_BODIES_AT_ONCE)
        self._pool = routes.pool_for(upstream, retries=False, timeout=_TIMEOUT, maxsize=_BODIES_AT_ONCE)

    def close(self) -> None:
        self.key = secrets.token_urlsafe(32)
        self._pool.clear()

    def serve(self, connection: socket.socket) -> None:
        guest = Peer(connection, h11.SERVER)
        wire = self._formats[0]
        try:
            request = _head(guest)
            wire = broker_rules.format_of(request.target, self._formats)
            reply = self._forward(guest, request, wire)
        except Rejected as rejected:
            self._log(False, str(rejected))
            error = json.dumps(wire.error(f"The runner's broker: {rejected}."))
            is_final = rejected.status < 500
            answer(connection, rejected.status, error, "application/json", _NO_RETRY if is_final else ())
            return
        try:
            self._relay(reply, guest)
        except urllib3.exceptions.HTTPError as error:
            self._log(True, f"the reply broke off: {type(error).__name__}")
        finally:
            reply.close()
            reply.release_conn()

    def _forward(self, guest: Peer, request: h11.Request, wire: WireFormat) -> urllib3.BaseHTTPResponse:
        try:
            path = broker_rules.admit(request.method, request.target, list(request.headers), self.key, wire)
            with self._room:
                body = b"".join(_body(guest))
                body = broker_rules.restricted_body(body, wire) if self._restricted else body
                headers = broker_rules.headers_from_guest(list(request.headers)) | self._spend(wire)
                self.on_traffic()
                reply = self._pool.request(
                    "POST", self._upstream + path, body=body, headers=headers, redirect=False, preload_content=False
                )
        except urllib3.exceptions.HTTPError as error:
            raise Rejected(502, f"{self._host} cannot be reached: {self._secrets.redact_text(str(error))}") from None
        except (h11.ProtocolError, TimeoutError):
            raise Rejected(400, _MALFORMED) from None
        if 300 <= reply.status < 400:
            reply.close()
            raise Rejected(502, f"{self._host} answered with a redirect, which is never followed")
        self._log(True, f"{path} answered {reply.status}")
        return reply

    def _spend(self, wire: WireFormat) -> dict[str, str]:
        """Count one request, and return the real headers for it."""
        try:
            login = self._credentials.read(self._login_file)
        except Refusal:
            raise Rejected(401, "the host's login is gone, or cannot be read") from None
        if not login.can_replace(self._first_login):
            raise Rejected(401, "the host is now logged in to another account")
        with self._lock:
            if self._max_requests is not None and self.requests >= self._max_requests:
                self.exhausted = True
                raise Rejected(wire.final_status, "the run has used up its --max-requests")
            self.requests += 1
            self._secrets.add(self._credentials.secrets_in(login.raw))
        return broker_rules.headers_with_login(login.request_headers, wire)

    def _relay(self, reply: urllib3.BaseHTTPResponse, guest: Peer) -> None:
        received = [(name.lower().encode(), value.encode("latin-1")) for name, value in reply.headers.items()]
        passed = [
            pair for pair in broker_rules.headers_to_guest(received) if not self._secrets.found_in(b" ".join(pair))
        ]
        if reply.status == 401 and not self._first_login.can_refresh:  # the same key would be refused again
            passed = [pair for pair in passed if pair[0] != b"x-should-retry"] + [(b"x-should-retry", b"false")]
        guest.send(h11.Response(status_code=reply.status, headers=[*passed, (b"connection", b"close")]))
        arriving = iter(partial(reply.read1, 64 * KIB, decode_content=True), b"")
        for chunk in filter(None, self._secrets.redacted_live(arriving)):
            self.on_traffic()
            guest.send(h11.Data(chunk))
        guest.send(h11.EndOfMessage())

    def _log(self, allowed: bool, reason: str) -> None:
        self.log(Decision(self._host.host, self._host.port or 0, allowed, reason, brokered=True))


def _head(guest: Peer) -> h11.Request:
    try:
        request = guest.receive(HEAD_TIMEOUT_S)
    except (h11.ProtocolError, TimeoutError):
        raise Rejected(400, _MALFORMED) from None
    if not isinstance(request, h11.Request):
        raise ConnectionAbortedError
    return request


def _body(guest: Peer) -> Iterator[bytes]:
    if guest.http.they_are_waiting_for_100_continue:
        guest.send(h11.InformationalResponse(status_code=100, headers=[]))
    size = 0
    while isinstance(event := guest.receive(HEAD_TIMEOUT_S), h11.Data):
        if (size := size + len(event.data)) > BODY_LIMIT:
            raise Rejected(413, f"the request is larger than {format_size(BODY_LIMIT)}")
        yield bytes(event.data)
