"""`runner mcp`."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from runner.api import Runner
from runner.cli.options import seconds
from runner.cli.output import is_terminal, say
from runner.errors import Refusal, UsageError
from runner.features.skill.delegation import plan_delegation
from runner.features.skill.rule import refuse_if_editable
from runner.store.records import Document
from runner.workspace.user_repo.find_repo import find_repo

_REPO = "The checkout to work in. Default: the current folder."
_MAX_WAIT = "The longest that one call of `wait` lasts. Keep it below the client's time limit for a tool."


def mcp(
    repo: Annotated[Path | None, typer.Option(metavar="DIR", help=_REPO)] = None,
    max_wait: Annotated[str, typer.Option(metavar="TIME", help=_MAX_WAIT)] = "45s",
) -> None:
    """Offer `delegate` and the read-only commands to an assistant, as an MCP server on standard input and output.

    \b
    Example:
      codex mcp add sandboxed -- runner mcp
    """
    if not find_spec("mcp"):
        message = "`runner mcp` needs the MCP SDK, from the extra `mcp`"
        raise Refusal("missing_extra", message, "in a clone of the runner: pip install '.[mcp]'")
    longest_wait = seconds("--max-wait", max_wait)
    folder = (repo or Path()).expanduser().resolve()
    if not folder.is_dir():
        raise UsageError("bad_option", f"--repo {folder} is not a folder", "name the root of a checkout")
    if is_terminal(sys.stdin):
        say("This speaks MCP, so an assistant should start it: see `runner mcp --help`. Ctrl-D ends it.", err=True)

    from runner.features.mcp.commands import Commands
    from runner.features.mcp.server import serve

    # A client starts its servers in every folder, and may not start at all if one of them fails.
    serve(Commands(folder, longest_wait, partial(_delegate, folder)), before_call=lambda: require_usable(folder))


def _delegate(folder: Path, before_launch: Callable[[], None], **options: Any) -> Document:
    runner = Runner(repo=folder)
    plan = plan_delegation(runner, **options)
    before_launch()
    return runner.launch(plan, detached=True).record.model_dump(mode="json")


def require_usable(folder: Path) -> None:
    found = find_repo(folder)
    if not found:
        fix = "ask the user to start the assistant in a checkout, or to give the server --repo DIR"
        raise Refusal("no_repository", f"the server works in {folder}, which is in no repository", fix)
    refuse_if_editable(Path(sys.executable), found.root)
