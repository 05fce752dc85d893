"""The protocol's side of the tools."""

import inspect
from collections.abc import Callable
from typing import Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

import runner
from runner.errors import RunnerError, UsageError, describe
from runner.features.mcp.bounds import bounded, encoded
from runner.features.mcp.commands import CommandError, Commands
from runner.features.mcp.tools import INSTRUCTIONS, TOOLS, Tool
from runner.store.records import Document


def serve(commands: Commands, before_call: Callable[[], None]) -> None:
    """Until standard input ends. What ``before_call`` raises is that call's answer.

    The SDK meanwhile sends whatever else is written to standard output to stderr.
    """

    async def on_stdio() -> None:
        server = _server(commands, before_call)
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    anyio.run(on_stdio)


def _server(commands: Commands, before_call: Callable[[], None]) -> Server[Any]:
    async def list_tools(context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(name, tool) for name, tool in TOOLS.items()])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            tool = _parsed(params.name, params.arguments or {})
            await anyio.to_thread.run_sync(before_call)
            return _result(await tool.call(commands), is_error=False)
        except CommandError as error:
            failure = error.document
        except RunnerError as error:
            failure = {"error": error.as_json()}
        except OSError as error:
            failure = {"error": RunnerError("system_error", describe(error), "tell the user").as_json()}
        return _result(bounded(failure), is_error=True)

    return Server(
        "sandboxed",
        version=runner.__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _described(name: str, tool: type[Tool]) -> types.Tool:
    schema = {key: value for key, value in tool.model_json_schema().items() if key not in ("title", "description")}
    # A run spends the user's model usage and reaches its hosts, so a client should ask unless it was told not to.
    hints = types.ToolAnnotations(
        read_only_hint=not tool.starts_run, destructive_hint=False, open_world_hint=tool.starts_run
    )
    return types.Tool(name=name, description=inspect.getdoc(tool), input_schema=schema, annotations=hints)


def _parsed(name: str, arguments: dict[str, Any]) -> Tool:
    if name not in TOOLS:
        raise UsageError("usage", f"there is no tool {name!r}", f"the tools are {', '.join(TOOLS)}")
    try:
        return TOOLS[name].model_validate(arguments)
    except ValidationError as invalid:
        causes = "; ".join(f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors())
        raise UsageError("bad_option", causes, f"{name} takes {', '.join(TOOLS[name].model_fields)}") from None


def _result(document: Document, *, is_error: bool) -> types.CallToolResult:
    # As text alone: `structured_content` would double the size, and cannot hold a guest's text that is not UTF-8.
    return types.CallToolResult(content=[types.TextContent(type="text", text=encoded(document))], is_error=is_error)
