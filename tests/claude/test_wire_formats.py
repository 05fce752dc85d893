"""The broker's decisions for the Messages and Chat Completions APIs."""

import json

import pytest

from runner.credentials import broker_rules
from runner.credentials.broker_rules import Rejected
from runner.credentials.wire_formats import WIRE_FORMATS

KEY = (b"x-api-key", b"key")
BEARER = (b"authorization", b"Bearer key")


def saying(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


@pytest.mark.promise(3)
@pytest.mark.parametrize(
    ("wire", "target", "headers", "expected"),
    [
        ("messages", "/v1/messages?beta=true", [KEY], "/v1/messages?beta=true"),
        ("messages", "/v1/messages", [BEARER], "/v1/messages"),
        ("messages", "/v1/messages", [KEY, BEARER], 401),
        ("messages", "/v1/messages", [(b"x-api-key", b"other")], 401),
        ("messages", "/v1/messages/batches", [KEY], 404),
        ("messages", "/v1/messages?beta=true&other", [KEY], 404),
        ("messages", "/v1/responses", [KEY], 404),
        ("chat", "/v1/chat/completions", [BEARER], "/chat/completions"),
        ("responses", "/v1/responses", [KEY], 401),
        ("responses", "/v1/messages", [BEARER], 404),
    ],
)
def test_each_format_has_its_own_paths_and_header(wire, target, headers, expected):
    try:
        decided = broker_rules.admit(b"POST", target.encode(), headers, "key", WIRE_FORMATS[wire])
    except Rejected as rejected:
        decided = rejected.status
    assert decided == expected


@pytest.mark.promise(3)
def test_no_vendors_key_header_passes():
    names = [b"x-api-key", b"x_api_key", b"x-goog-api-key", b"api-key", b"authorization", b"anthropic-beta"]
    assert broker_rules.headers_from_guest([(name, b"value") for name in names]) == {"anthropic-beta": "value"}


@pytest.mark.promise(6)
@pytest.mark.parametrize(
    ("wire", "asked", "refusal"),
    [
        ("messages", {"tools": [{"name": "Bash", "input_schema": {"type": "url"}}, {"type": "custom"}]}, None),
        ("messages", saying({"type": "tool_use", "input": {"file_id": "1", "source": {"type": "url"}}}), None),
        ("messages", saying({"type": "image", "source": {"type": "base64", "data": "AA=="}}), None),
        ("messages", {"tools": [{"type": "code_execution_20250825"}]}, "server-side tool code_execution"),
        ("messages", {"mcp_servers": [{"url": "https://example.com"}]}, "use mcp_servers"),
        ("messages", {"container": "container_1"}, "use container"),
        ("messages", saying({"type": "server_tool_use", "name": "web_fetch"}), "kind server_tool_use"),
        ("messages", saying({"type": "tool_addition", "tool": {"definition": {"type": "web_fetch_1"}}}), "web_fetch_1"),
        ("messages", saying({"type": "tool_result", "content": [{"source": {"type": "url"}}]}), "fetch a URL"),
        ("messages", {"system": [{"type": "document", "source": {"type": "file", "file_id": "1"}}]}, "has stored"),
        ("chat", {"tools": [{"type": "function"}], **saying({"image_url": {"url": "data:,"}})}, None),
        ("chat", {"web_search_options": {}}, "search the web"),
        ("chat", {"model": "gpt-search-preview"}, "search the web"),
        ("chat", saying({"image_url": {"url": "https://example.com"}}), "fetch a URL"),
        ("chat", saying({"type": "file", "file": {"file_id": "1"}}), "has stored"),
        ("responses", {"input": [{"type": "tool_use", "input": {"file_id": "1"}}]}, "has stored"),
    ],
)
def test_an_untrusted_run_gets_nothing_that_the_server_carries_out(wire, asked, refusal):
    body = json.dumps(asked).encode()
    if refusal is None:
        assert broker_rules.restricted_body(body, WIRE_FORMATS[wire]) == body
    else:
        with pytest.raises(Rejected, match=refusal):
            broker_rules.restricted_body(body, WIRE_FORMATS[wire])
