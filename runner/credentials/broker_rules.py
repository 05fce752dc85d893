"""What the broker lets through. Pure decisions: nothing here opens a connection."""

import hmac
import json
from collections.abc import Iterable, Mapping, Sequence

from runner.credentials.wire_formats import WireFormat

Headers = Sequence[tuple[bytes, bytes]]

_PER_CONNECTION = frozenset(
    b"connection keep-alive te trailer transfer-encoding upgrade content-length content-encoding".split()
)
# Whatever says who is asking, who pays, or where the request is really meant to go.
_NOT_FROM_GUEST = frozenset(
    b"authorization cookie api-key x-api-key chatgpt-account-id openai-organization openai-project host expect "
    b"accept-encoding forwarded x-original-url x-rewrite-url x-openai-account-routing-override x-goog-api-key "
    b"x-goog-user-project anthropic-organization-id anthropic-workspace-id".split()
)
_NOT_FROM_GUEST_PREFIXES = (b"proxy-", b"x-forwarded-", b"x-http-method", b"x-method-")
_NOT_TO_GUEST = frozenset(b"authorization set-cookie www-authenticate proxy-authenticate location alt-svc".split())


class Rejected(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def format_of(target: bytes, formats: Sequence[WireFormat]) -> WireFormat:
    """The first one answers a target that none of them has."""
    return next((wire for wire in formats if target.decode("latin-1") in wire.paths), formats[0])


def admit(method: bytes, target: bytes, headers: Headers, key: str, wire: WireFormat) -> str:
    """The path below the upstream's base URL. Header names are in lower case."""
    expected = {wire.key_header.encode(): key.encode(), b"authorization": f"Bearer {key}".encode()}
    offered = [(value, expected[name]) for name, value in headers if name in expected]
    if len(offered) != 1 or not hmac.compare_digest(*offered[0]):
        raise Rejected(401, "this is not the key of this run")
    path = wire.paths.get(target.decode("latin-1"))
    if method != b"POST" or not path:
        raise Rejected(404, "only the model's paths are forwarded")
    if any(name == b"content-encoding" for name, _ in headers):
        raise Rejected(415, "a compressed request cannot be inspected")
    return path


def headers_from_guest(headers: Headers) -> dict[str, str]:
    return {
        name.decode(): value.decode("latin-1")
        for name, value in _end_to_end(headers)
        # Some servers read an underscore as a dash.
        if (plain := name.replace(b"_", b"-")) not in _NOT_FROM_GUEST | _PER_CONNECTION
        and not plain.startswith(_NOT_FROM_GUEST_PREFIXES)
    }


def headers_to_guest(headers: Headers) -> Headers:
    return [(name, value) for name, value in _end_to_end(headers) if name not in _NOT_TO_GUEST]


def headers_with_login(login_headers: Mapping[str, str], wire: WireFormat) -> dict[str, str]:
    """A login gives its key as a bearer token, which not every API takes."""
    headers = dict(login_headers)
    if wire.key_header != "authorization":
        headers[wire.key_header] = headers.pop("authorization").removeprefix("Bearer ")
    return headers


def restricted_body(body: bytes, wire: WireFormat) -> bytes:
    """The request of an untrusted guest, written anew so that the server reads exactly what was judged."""
    try:
        document = json.loads(body)
        if not isinstance(document, dict):
            raise ValueError
        if forbidden := wire.find_server_side(document):
            raise Rejected(403, f"an untrusted run may not {forbidden}")
        return json.dumps(document, allow_nan=False).encode()
    except (ValueError, RecursionError):
        raise Rejected(400, "the request is not a JSON object") from None


def _end_to_end(headers: Headers) -> Iterable[tuple[bytes, bytes]]:
    named = {word.strip().lower() for name, value in headers if name == b"connection" for word in value.split(b",")}
    return [(name, value) for name, value in headers if name not in _PER_CONNECTION and name not in named]
