"""The events that `claude -p --output-format stream-json` prints. Each holds one block of a message."""

import json
import re
from collections.abc import Mapping
from typing import Any

from runner.agents import events
from runner.models import Usage

HANDOFF_TOOL = "StructuredOutput"
_EDITING_TOOLS = ("Edit", "Write")
_ID_LIMIT = 100
# Counts are added up, and Python refuses to write a number with thousands of digits.
_COUNT_LIMIT = 2**40
_MOST_MODELS = 100
_EXIT_CODE = re.compile(r"Exit code (\d{1,3})(?:\n|$)")
# The API answers these with 400, as it does a malformed request.
_USAGE_LIMIT = re.compile(r"credit balance is too low|usage limits?\b|spend(ing)? (limit|cap)", re.IGNORECASE)


def parse_event(document: Mapping[str, Any]) -> events.AgentEvent | None:
    match document:
        case {"type": "system", "subtype": "init"}:
            return events.ConversationStarted(_id(document.get("session_id")))
        case {"type": "system", "subtype": "api_retry"}:
            cause = document.get("error_status") or "no answer"
            return events.ErrorNotice(f"a request failed ({cause}, {document.get('error')}), and is tried again")
        case {"type": "system", "subtype": "model_fallback", "content": str(text)}:
            return events.AgentWarning(text)
        case {"type": "system", "subtype": "compact_boundary"}:
            return events.OtherActivity("compacted", "the conversation so far was summarised")
        case {"type": "assistant", "error": str(), "message": {"content": [{"text": str(text)}, *_]}}:
            return events.ErrorNotice(text)
        case {"type": "assistant", "message": {"content": [*_, dict(block)]}}:
            return _from_model(block)
        case {"type": "user", "message": {"content": [{"type": "tool_result"} as block, *_]}}:
            return _from_tool(block, details if isinstance(details := document.get("tool_use_result"), dict) else {})
        case {"type": "result"}:
            return _ending(document)
    return None


def _from_model(block: Mapping[str, Any]) -> events.AgentEvent | None:
    match block:
        case {"type": "text", "text": str(text)}:
            return events.Message(text)
        case {"type": "thinking", "thinking": str(text)} if text:
            return events.Reasoning(text)
        case {"type": "tool_use", "name": "Bash", "input": {"command": str(command)}}:
            return events.CommandStarted(command, _id(block.get("id")))
        case {"type": "tool_use", "name": name, "input": dict(arguments)} if name == HANDOFF_TOOL:
            return events.Message(_as_json(arguments))
        case {"type": "tool_use", "name": str(name), "input": dict(arguments)} if name not in _EDITING_TOOLS:
            subject = arguments.get("file_path") or arguments.get("skill")
            return events.OtherActivity(name.lower(), subject if isinstance(subject, str) else "")
    return None


def _from_tool(block: Mapping[str, Any], details: Mapping[str, Any]) -> events.AgentEvent | None:
    """A result does not name its tool, so its shape has to tell."""
    call = _id(block.get("tool_use_id"))
    text = _text_of(block.get("content"))
    if block.get("is_error"):
        failed = _EXIT_CODE.match(text)
        if not failed:
            return events.OtherActivity("tool error", text[: events.COMMAND_LIMIT])
        return events.CommandEnded("", int(failed[1]), text[failed.end() :], call)
    match details:
        case {"stdout": str(output), "stderr": str(errors)}:
            # It takes the failure of such a program as grep or diff for an answer, and then hides the exit code.
            is_unknown = details.get("returnCodeInterpretation") or details.get("interrupted")
            return events.CommandEnded("", None if is_unknown else 0, "\n".join(filter(None, (output, errors))), call)
        case {"filePath": str(path), "structuredPatch": _}:
            kind = "add" if details.get("type") == "create" else "update"
            return events.FilesChanged((events.FileChange(kind, path),))
    return None


def _ending(result: Mapping[str, Any]) -> events.TurnCompleted | events.TurnFailed:
    """A failed request ends with the subtype `success` too, and a model that only talks ends without a handoff."""
    usage = _usage(result.get("modelUsage"))
    said = _text_of(result.get("result"))
    if result.get("is_error") is False and result.get("subtype") == "success":
        handoff = result.get("structured_output")
        return events.TurnCompleted(usage, said if handoff is None else _as_json(handoff))
    text = said or _text_of(result.get("errors")) or "it gave no cause"
    status = result.get("api_error_status")
    if result.get("subtype") == "error_max_structured_output_retries":
        return events.TurnFailed(text, "handoff", usage)
    if status in (402, 429) or (status == 400 and _USAGE_LIMIT.search(text)):
        return events.TurnFailed(text, "usage_limit", usage)
    return events.TurnFailed(text, "unauthorized" if status == 401 else "other", usage)


def _usage(by_model: object) -> Usage:
    """Of the whole conversation, side requests included. Records count cached tokens among the input."""
    models = list(by_model.values())[:_MOST_MODELS] if isinstance(by_model, dict) else []

    def total(*names: str) -> int:
        counts = (model.get(name) for model in models if isinstance(model, dict) for name in names)
        return sum(count for count in counts if type(count) is int and 0 <= count < _COUNT_LIMIT)

    return Usage(
        input_tokens=total("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"),
        cached_input_tokens=total("cacheReadInputTokens"),
        output_tokens=total("outputTokens"),
        reasoning_output_tokens=total("thinkingTokens"),
    )


def _text_of(content: object) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def _as_json(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return ""


def _id(value: object) -> str:
    return value[:_ID_LIMIT] if isinstance(value, str) else ""
