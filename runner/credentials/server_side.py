"""Finding what a model request would have the server do, past all network rules, or read from the account.

Each function names the first such thing, in words that follow "an untrusted run may not".
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from runner.text import one_line

_STORED = "refer to what the account has stored"
_FETCH = "have the server fetch a URL"

# The agent carries these out itself, inside the sandbox. Every other kind runs on the server.
_LOCAL_IN_RESPONSES = ("function", "custom", "namespace", "local_shell", "apply_patch")
_LOCAL_IN_CHAT = ("function", "custom")
_LOCAL_IN_MESSAGES = (None, "custom")
# A message can define a tool too, or hold a call for the server to go on with. So only known kinds of block pass.
_PLAIN_IN_MESSAGES = (
    *("text", "image", "document", "search_result", "thinking", "redacted_thinking", "compaction"),
    *("tool_use", "tool_result", "tool_reference", "tool_addition", "tool_removal", "tool_definition", "custom"),
    *("base64", "content", "ephemeral", "direct"),
    *("char_location", "page_location", "content_block_location", "search_result_location"),
)


def in_responses(request: dict[str, Any]) -> str | None:
    def is_local(tool: dict[str, Any]) -> bool:
        kind = tool.get("type")
        return kind in _LOCAL_IN_RESPONSES or (kind, tool.get("execution")) == ("tool_search", "client")

    parts = _objects_in(request.get("input"))
    return (
        _among_keys(request, "previous_response_id", "conversation", "prompt", "background")
        or _among_tools(request.get("tools"), is_local)
        or _first(_among_tools(part.get("tools"), is_local) or _in_openai_part(part) for part in parts)
    )


def in_chat(request: dict[str, Any]) -> str | None:
    # An empty table turns the search on, and so does a model that is made for it.
    if request.get("web_search_options") is not None or "search" in str(request.get("model")).lower():
        return "search the web"
    in_tools = _among_tools(request.get("tools"), lambda tool: tool.get("type") in _LOCAL_IN_CHAT)
    return in_tools or _first(map(_in_openai_part, _objects_in(request.get("messages"))))


def in_messages(request: dict[str, Any]) -> str | None:
    def is_local(tool: dict[str, Any]) -> bool:
        return tool.get("type") in _LOCAL_IN_MESSAGES

    parts = _objects_in([request.get("system"), request.get("messages")], local_call="tool_use")
    return (
        _among_keys(request, "mcp_servers", "container")
        or _among_tools(request.get("tools"), is_local)
        or _first(_among_tools(part.get("tools"), is_local) or _in_messages_part(part) for part in parts)
    )


def _among_keys(request: dict[str, Any], *keys: str) -> str | None:
    return _first(f"use {key}" for key in keys if request.get(key))


def _among_tools(tools: Any, is_local: Callable[[dict[str, Any]], bool]) -> str | None:
    for tool in tools if isinstance(tools, list) else [tools] if tools else []:
        if not (isinstance(tool, dict) and is_local(tool)):
            kind = tool.get("type") if isinstance(tool, dict) else tool
            return f"use the server-side tool {one_line(str(kind), 40)}"
        if nested := _among_tools(tool.get("tools"), is_local):
            return nested
    return None


def _in_openai_part(part: dict[str, Any]) -> str | None:
    if part.get("type") == "item_reference" or part.get("file_id"):
        return _STORED
    for link in filter(None, (part.get("image_url"), part.get("file_url"))):
        url = link.get("url") if isinstance(link, dict) else link
        if not str(url).startswith("data:"):
            return _FETCH
    return None


def _in_messages_part(part: dict[str, Any]) -> str | None:
    if part.get("file_id"):
        return _STORED
    kind = part.get("type")
    if kind == "url":
        return _FETCH
    return None if kind is None or kind in _PLAIN_IN_MESSAGES else f"send a block of the kind {one_line(str(kind), 40)}"


def _objects_in(value: Any, local_call: str | None = None) -> Iterator[dict[str, Any]]:
    """Every object below ``value``, apart from tools' own descriptions, and the arguments in a ``local_call``."""
    if isinstance(value, dict):
        yield value
        skipped = ("tools", "input") if local_call and value.get("type") == local_call else ("tools",)
        value = [item for key, item in value.items() if key not in skipped]
    for item in value if isinstance(value, list) else ():
        yield from _objects_in(item, local_call)


def _first(found: Iterable[str | None]) -> str | None:
    return next(filter(None, found), None)
