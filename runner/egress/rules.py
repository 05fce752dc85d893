"""Which hosts a guest may reach. Pure decisions: nothing here opens a connection."""

import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from runner.errors import UsageError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_WEB_PORTS = (80, 443)
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_AUTHORITY = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def literal_address(host: str) -> Address | None:
    """The address that ``host`` spells, in any way that a resolver accepts: `127.1` and `0x7f000001` too."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if not re.fullmatch(r"[0-9a-fx.]+", host):
            return None
        try:
            return ipaddress.IPv4Address(socket.inet_aton(host))
        except OSError:
            return None
    return getattr(address, "ipv4_mapped", None) or address


def normal_host(host: str) -> str:
    """One spelling for each host. Raises ``ValueError`` for anything that is not one."""
    plain = host.lower().removesuffix(".")
    if host.isascii() and "%" not in host:
        if address := literal_address(plain):
            return str(address)
        if len(plain) <= 253 and _NAME.fullmatch(plain):
            return plain
    raise ValueError(f"{host!r} is not a host name")


def split_authority(authority: str) -> tuple[str, int | None]:
    match = _AUTHORITY.fullmatch(authority)
    if not match or (match["port"] and not 0 < int(match["port"]) < 65536):
        raise ValueError(f"{authority!r} is not HOST or HOST:PORT")
    if match["v6"]:
        ipaddress.IPv6Address(match["v6"])
    return normal_host(match["v6"] or match["host"]), int(match["port"]) if match["port"] else None


def join_authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def is_loopback(host: str) -> bool:
    address = literal_address(host)
    return address.is_loopback if address else host == "localhost"


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return is_public(ipaddress.IPv4Address(int(address) & 0xFFFFFFFF))
        if carried := address.ipv4_mapped or address.sixtofour:
            return is_public(carried)
        if address.is_site_local:
            return False
    return address.is_global and not address.is_multicast and not address.is_reserved


@dataclass(frozen=True)
class HostRule:
    host: str
    port: int | None = None
    """Without one, the rule covers ports 80 and 443."""
    wildcard: bool = False
    """Covers every name below ``host``, but not ``host`` itself."""

    @classmethod
    def parse(cls, text: str) -> "HostRule":
        fix = "write it like example.com, example.com:8443 or *.example.com"
        if "://" in text:
            raise UsageError("bad_host", f"{text!r} is a URL, not a host", fix)
        wildcard = text.startswith("*.")
        try:
            host, port = split_authority(text.removeprefix("*.").encode("idna").decode())
        except ValueError:
            raise UsageError("bad_host", f"{text!r} is not a host to allow", fix) from None
        if wildcard and literal_address(host):
            raise UsageError("bad_host", f"{text!r} puts a wildcard on an address", fix)
        if not wildcard and is_loopback(host) and port is None:
            raise UsageError("bad_host", f"{text!r} is this machine, so it needs a port", f"write it like {text}:8080")
        return cls(host, port, wildcard)

    @classmethod
    def for_url(cls, url: str) -> "HostRule":
        parts = urlsplit(url)
        return cls.parse(join_authority(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)))

    def covers(self, host: str, port: int) -> bool:
        if port not in ((self.port,) if self.port else _WEB_PORTS):
            return False
        if self.wildcard:
            return host.endswith(f".{self.host}") and not literal_address(host)
        return host == self.host

    def may_reach(self, address: Address) -> bool:
        """Whether the name may lead to this address. Whoever runs its DNS chooses that, not the user."""
        if self.wildcard:
            return is_public(address)
        if literal_address(self.host):
            return True
        # An intranet name is the user's choice. A cloud's metadata address, or this machine's web port, is not.
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_loopback or address.is_unspecified:
            return self.host == "localhost" or self.port not in (None, *_WEB_PORTS)
        return not address.is_link_local

    def __str__(self) -> str:
        authority = join_authority(self.host, self.port)
        return f"*.{authority}" if self.wildcard else authority


@dataclass(frozen=True)
class Policy:
    allow: Sequence[HostRule] = ()
    deny: Sequence[HostRule] = ()
    """Beats ``allow``."""

    def rule_for(self, host: str, port: int) -> HostRule | None:
        """The rule that lets the guest reach this normal host, an exact one first."""
        if any(rule.covers(host, port) for rule in self.deny):
            return None
        return min((rule for rule in self.allow if rule.covers(host, port)), key=lambda r: r.wildcard, default=None)
