"""The broker's table: a row for each API that an agent can speak with its model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from runner.agents.protocol import WireName
from runner.credentials import server_side

BASE_PATH = "/v1"


@dataclass(frozen=True)
class WireFormat:
    paths: Mapping[str, str]
    """Each target that a guest may ask for, and where that lies below the upstream's base URL."""
    key_header: str
    """In which the upstream gets the key. `authorization` has it as a bearer token."""
    final_status: int
    """The status after which the API's clients neither try again nor turn to another model."""
    error: Callable[[str], dict[str, Any]]
    find_server_side: Callable[[dict[str, Any]], str | None]
    """What an untrusted run may not do, of all that a request asks for."""


def _openai_error(message: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": "broker_error"}}


def _messages_error(message: str) -> dict[str, Any]:
    return {"type": "error", **_openai_error(message)}


WIRE_FORMATS: dict[WireName, WireFormat] = {
    "responses": WireFormat(
        paths={BASE_PATH + path: path for path in ("/responses", "/responses/compact")},
        key_header="authorization",
        final_status=400,
        error=_openai_error,
        find_server_side=server_side.in_responses,
    ),
    "chat": WireFormat(
        paths={f"{BASE_PATH}/chat/completions": "/chat/completions"},
        key_header="authorization",
        final_status=400,
        error=_openai_error,
        find_server_side=server_side.in_chat,
    ),
    # This API's base URL has no /v1.
    "messages": WireFormat(
        paths={
            target: target
            for path in ("/messages", "/messages/count_tokens")
            for target in (BASE_PATH + path, f"{BASE_PATH}{path}?beta=true")
        },
        key_header="x-api-key",
        final_status=401,
        error=_messages_error,
        find_server_side=server_side.in_messages,
    ),
}
