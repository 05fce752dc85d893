"""The host's own proxy and certificate authorities, for networks that have them."""

import base64
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import h11

from runner.egress.rules import is_loopback, join_authority
from runner.egress.wire import HEAD_TIMEOUT_S, Peer
from runner.errors import Refusal

if TYPE_CHECKING:
    import ssl

    import urllib3

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "CODEX_CA_CERTIFICATE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
)
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def certificate_bundle(environment: Mapping[str, str] = os.environ) -> bytes | None:
    """The system's authorities plus those that the host's variables name, or ``None`` if they name none.

    Only certificates are taken: such files sometimes hold a private key as well.
    """
    named = [environment[name] for name in CA_VARIABLES if os.path.isfile(environment.get(name, ""))]
    return system_bundle(*named) if named else None


def system_bundle(*more: str) -> bytes:
    """The system's authorities, and those in these files."""
    files = dict.fromkeys(os.path.realpath(path) for path in (*_SYSTEM_BUNDLES, *more) if os.access(path, os.R_OK))
    found = dict.fromkeys(block for path in files for block in _CERTIFICATE.findall(Path(path).read_bytes()))
    return b"\n".join(found) + b"\n"


def tls_context() -> "ssl.SSLContext":
    import ssl

    import truststore  # a Mac keeps its authorities in the keychain, which OpenSSL does not read

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if bundle := certificate_bundle():
        context.load_verify_locations(cadata=bundle.decode())
    return context


@dataclass(frozen=True)
class UpstreamProxy:
    host: str
    port: int
    tls: bool
    headers: list[tuple[bytes, bytes]] = field(repr=False)
    """Its credentials, which stay on the host."""

    @classmethod
    def parse(cls, url: str, variable: str) -> "UpstreamProxy":
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port = parts.port
        except ValueError:
            parts = urlsplit("")
            port = None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise Refusal(
                "bad_proxy",
                f"{variable} is not an http or https proxy URL",
                "set it like http://proxy.example.com:3128",
            )
        login = base64.b64encode(f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode())
        headers = [(b"proxy-authorization", b"Basic " + login)] if parts.username else []
        tls = parts.scheme == "https"
        return cls(parts.hostname, port or (443 if tls else 80), tls, headers)

    def connect(self) -> socket.socket:
        connection = socket.create_connection((self.host, self.port), HEAD_TIMEOUT_S)
        if self.tls:
            connection = tls_context().wrap_socket(connection, server_hostname=self.host)
        connection.settimeout(None)
        return connection

    def open_tunnel(self, connection: socket.socket, host: str, port: int) -> bytes:
        """Ask for a tunnel. Return what the far side has already sent through it."""
        peer = Peer(connection, h11.CLIENT)
        target = join_authority(host, port).encode()
        peer.send(h11.Request(method="CONNECT", target=target, headers=[(b"host", target), *self.headers]))
        peer.send(h11.EndOfMessage())
        reply = peer.receive(HEAD_TIMEOUT_S)
        if not isinstance(reply, h11.Response) or reply.status_code // 100 != 2:
            raise OSError(f"the upstream proxy answered {getattr(reply, 'status_code', 'nothing')}")
        return peer.http.trailing_data[0]


@dataclass(frozen=True)
class Routes:
    """Which connections go through the host's proxy."""

    tunnels: UpstreamProxy | None = None
    plain: UpstreamProxy | None = None
    no_proxy: str = ""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> "Routes":
        def first(*names: str) -> str | None:
            return next(
                (spelled for name in names for spelled in (name, name.upper()) if environment.get(spelled)), None
            )

        def proxy(name: str) -> UpstreamProxy | None:
            variable = first(name, "all_proxy")
            if variable and variable.lower() == "all_proxy" and environment[variable].startswith("socks"):
                return None  # desktops set this beside the others, for tools that speak SOCKS
            return UpstreamProxy.parse(environment[variable], variable) if variable else None

        return cls(proxy("https_proxy"), proxy("http_proxy"), environment.get(first("no_proxy") or "", ""))

    def proxy_for(self, host: str, port: int, *, tunnelled: bool) -> UpstreamProxy | None:
        proxy = self.tunnels if tunnelled else self.plain
        if proxy is None or is_loopback(host):
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        return None if proxy_bypass_environment(join_authority(host, port), {"no": self.no_proxy}) else proxy

    def pool_for(self, url: str, **options: Any) -> "urllib3.PoolManager":
        """A client for the runner's own requests to this URL, which verifies TLS."""
        import urllib3

        parts = urlsplit(url)
        secure = parts.scheme == "https"
        proxy = self.proxy_for(parts.hostname or "", parts.port or (443 if secure else 80), tunnelled=secure)
        options["ssl_context"] = tls_context() if secure else None
        if proxy is None:
            return urllib3.PoolManager(**options)
        return urllib3.ProxyManager(
            f"{'https' if proxy.tls else 'http'}://{join_authority(proxy.host, proxy.port)}",
            proxy_headers={name.decode(): value.decode() for name, value in proxy.headers},
            proxy_ssl_context=tls_context() if proxy.tls else None,
            **options,
        )
