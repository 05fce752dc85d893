"""The scripted model in two more wire formats: Messages, for Claude Code, and Chat Completions, for OpenCode.

One server answers all three, from the same steps. `Emit` takes a content block for Messages, such as
``{"type": "tool_use", "name": "Write", "input": {...}}``, and the same block is a tool call in Chat Completions.
"""

import json
import re
import shlex
import uuid
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from runner.agents.event_log import parse_line
from runner.features.demo.loopback import Reply, Request
from runner.features.demo.model import Conversation, Emit, Say, ScriptedModel, Shell

Block = dict[str, Any]

_RUN_ID = re.compile(r'"run_id": "([^"]+)"')
_THREAD_HEADERS = ("x-claude-code-session-id", "x-opencode-session-id")
_HANDOFF_TOOL = "StructuredOutput"
_HANDOFF_VARIABLE = "$RUNNER_HANDOFF_FILE"


class Chat(Conversation):
    """A thread in either format. Both send a list of messages, each with a role and content."""

    awaited_call: str | None = None

    @property
    def messages(self) -> list[str]:
        said = (_text_of(message["content"]) for message in self.request["messages"] if message["role"] == "user")
        return [text for text in said if text]

    @property
    def run_id(self) -> str:
        *_, latest = _RUN_ID.findall("\n".join(self.messages))
        return str(latest)

    @property
    def tools(self) -> list[str]:
        return [tool.get("function", tool).get("name") for tool in self.request.get("tools", [])]

    def collect_output(self) -> None:
        results = dict(self._results())
        if self.awaited_call in results:
            self.outputs.append(_text_of(results[self.awaited_call]))
        self.awaited_call = None

    def block_for(self, step: Shell | Say | Emit) -> Block:
        """A `Say` of a JSON object is a handoff, and takes the way that this agent has for one."""
        match step:
            case Shell(command):
                call = self._shell_call(command)
                self.awaited_call = call["id"]
                return call
            case Emit(item):
                return _with_id(item) if item["type"] == "tool_use" else item
        handoff = parse_line(step.text.encode())
        if handoff and _HANDOFF_TOOL in self.tools:
            return _with_id({"type": "tool_use", "name": _HANDOFF_TOOL, "input": {"title": ""} | handoff})
        if handoff and any(_HANDOFF_VARIABLE in message for message in self.messages):
            self.steps.insert(0, Say("I have written the handoff."))
            return self._shell_call(f'printf %s {shlex.quote(step.text)} >"{_HANDOFF_VARIABLE}"')
        return {"type": "text", "text": step.text}

    def _shell_call(self, command: str) -> Block:
        name = "Bash" if "Bash" in self.tools else "bash"
        return _with_id({"type": "tool_use", "name": name, "input": {"command": command}})

    def _results(self) -> Iterator[tuple[str | None, Any]]:
        for message in self.request["messages"]:
            content = message.get("content")
            if message["role"] == "tool":
                yield message["tool_call_id"], content
            elif isinstance(content, list):
                yield from ((part["tool_use_id"], part["content"]) for part in content if part["type"] == "tool_result")


class ModelForAnyAgent(ScriptedModel):
    """It checks no key in these two formats. `requests` shows which one came."""

    @property
    def anthropic_url(self) -> str:
        """That base URL has no `/v1`."""
        return f"http://127.0.0.1:{self.port}"

    def answer(self, request: Request) -> Reply:
        writers = {"/v1/messages": _as_message, "/v1/chat/completions": _as_completion}
        write = writers.get(urlsplit(request.path).path)
        if not write or request.method != "POST":
            return super().answer(request)
        latest = Chat(request.json())
        model = latest.request["model"]
        if not latest.tools:  # a side request, such as for a title
            return write({"type": "text", "text": "Scripted."}, model)
        thread = next(filter(None, map(request.headers.get, _THREAD_HEADERS)), "")
        chat = self._take_up(thread, latest)
        assert isinstance(chat, Chat)
        chat.collect_output()
        step = self._next_step(chat)
        return step if isinstance(step, Reply) else write(chat.block_for(step), model)


def _text_of(content: str | list[Block]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _with_id(call: Block) -> Block:
    return {"id": f"toolu_{uuid.uuid4().hex}", **call}


def _as_message(block: Block, model: str) -> Reply:
    is_call = block["type"] == "tool_use"
    if is_call:
        opening: Block = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        opening = block | {"text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model, "content": []}
    stop = {"stop_reason": "tool_use" if is_call else "end_turn"}
    events: dict[str, Block] = {
        "message_start": {"message": message | {"usage": {"input_tokens": 100, "output_tokens": 0}}},
        "content_block_start": {"index": 0, "content_block": opening},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": stop, "usage": {"output_tokens": 10}},
        "message_stop": {},
    }
    return _event_stream(
        *(f"event: {name}\ndata: {json.dumps({'type': name, **fields})}" for name, fields in events.items())
    )


def _as_completion(block: Block, model: str) -> Reply:
    if block["type"] == "tool_use":
        function = {"name": block["name"], "arguments": json.dumps(block["input"])}
        call = {"index": 0, "id": block["id"], "type": "function", "function": function}
        choice = {"index": 0, "delta": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    else:
        choice = {"index": 0, "delta": {"role": "assistant", "content": block["text"]}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    chunk = {"id": f"chatcmpl-{uuid.uuid4().hex}", "model": model, "choices": [choice], "usage": usage}
    return _event_stream(f"data: {json.dumps(chunk)}", "data: [DONE]")


def _event_stream(*events: str) -> Reply:
    return Reply(200, "".join(f"{event}\n\n" for event in events).encode(), {"content-type": "text/event-stream"})
