"""What the broker lets through. Pure decisions: nothing here opens a connection."""

import hmac
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from runner.text import one_line

Headers = Sequence[tuple[bytes, bytes]]

BASE_PATH = "/v1"
_MODEL_PATHS = {f"{BASE_PATH}{path}".encode(): path for path in ("/responses", "/responses/compact")}

_PER_CONNECTION = frozenset(
    b"connection keep-alive te trailer transfer-encoding upgrade content-length content-encoding".split()
)
# Whatever says who is asking, who pays, or where the request is really meant to go.
_NOT_FROM_GUEST = frozenset(
    b"authorization cookie api-key x-api-key chatgpt-account-id openai-organization openai-project host expect "
    b"accept-encoding forwarded x-original-url x-rewrite-url x-openai-account-routing-override".split()
)
_NOT_FROM_GUEST_PREFIXES = (b"proxy-", b"x-forwarded-", b"x-http-method", b"x-method-")
_NOT_TO_GUEST = frozenset(b"authorization set-cookie www-authenticate proxy-authenticate location alt-svc".split())

# The agent carries these out itself, inside the sandbox. Every other kind runs on the server, past all network rules.
_LOCAL_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch")
# These refer to what the account has stored.
_STORED_STATE = ("previous_response_id", "conversation", "prompt", "background")


class Rejected(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def admit(method: bytes, target: bytes, headers: Headers, key: str) -> str:
    """The path below the upstream's base URL. Header names are in lower case."""
    offered = [value for name, value in headers if name == b"authorization"]
    if len(offered) != 1 or not hmac.compare_digest(offered[0], f"Bearer {key}".encode()):
        raise Rejected(401, "this is not the key of this run")
    if method != b"POST" or target not in _MODEL_PATHS:
        raise Rejected(404, "only the model's paths are forwarded")
    if any(name == b"content-encoding" for name, _ in headers):
        raise Rejected(415, "a compressed request cannot be inspected")
    return _MODEL_PATHS[target]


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


def restricted_body(body: bytes) -> bytes:
    """The request of an untrusted guest, written anew so that the server reads exactly what was judged."""
    try:
        document = json.loads(body)
        if not isinstance(document, dict):
            raise ValueError
        if stored := [key for key in _STORED_STATE if document.get(key)]:
            raise Rejected(403, f"an untrusted run may not use {stored[0]}")
        _check_tools(document.get("tools"))
        for part in _objects_in(document.get("input")):
            _check_input(part)
        return json.dumps(document, allow_nan=False).encode()
    except (ValueError, RecursionError):
        raise Rejected(400, "the request is not a JSON object") from None


def _check_tools(tools: Any) -> None:
    for tool in tools if isinstance(tools, list) else [tools] if tools else []:
        kind = tool.get("type") if isinstance(tool, dict) else tool
        is_local = isinstance(tool, dict) and (
            kind in _LOCAL_TOOLS or (kind, tool.get("execution")) == ("tool_search", "client")
        )
        if not is_local:
            raise Rejected(403, f"an untrusted run may not use the server-side tool {one_line(str(kind), 40)}")
        _check_tools(tool.get("tools"))


def _check_input(part: dict[str, Any]) -> None:
    _check_tools(part.get("tools"))
    if part.get("type") == "item_reference" or part.get("file_id"):
        raise Rejected(403, "an untrusted run may not refer to what the account has stored")
    if any(part.get(key) and not str(part[key]).startswith("data:") for key in ("image_url", "file_url")):
        raise Rejected(403, "an untrusted run may not have the server fetch a URL")


def _objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every object below ``value``, apart from tools' own descriptions."""
    if isinstance(value, dict):
        yield value
        value = [item for key, item in value.items() if key != "tools"]
    for item in value if isinstance(value, list) else ():
        yield from _objects_in(item)


def _end_to_end(headers: Headers) -> Iterable[tuple[bytes, bytes]]:
    named = {word.strip().lower() for name, value in headers if name == b"connection" for word in value.split(b",")}
    return [(name, value) for name, value in headers if name not in _PER_CONNECTION and name not in named]
