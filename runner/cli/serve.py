"""`runner serve`."""

import contextlib
import os
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from runner.api import Runner
from runner.cli import options
from runner.cli.output import AsJson, say, say_json, say_rows
from runner.cli.trust import ask_for_trust
from runner.egress.rules import is_loopback, join_authority
from runner.errors import Refusal, UsageError
from runner.features.webhook.access import TOKEN_VARIABLE, find_token
from runner.features.webhook.dispatch import Dispatcher
from runner.features.webhook.service import Bounds, Service
from runner.features.webhook.tickets import Tickets, folder_for
from runner.preflight.request import Request
from runner.snippets import settings
from runner.store.records import Document
from runner.text import counted, one_line, storable

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")]
Port = Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help=f"Holds the bearer token. Default: {TOKEN_VARIABLE}, else one is made."),
]
ExecTimeout = Annotated[
    str | None, typer.Option(metavar="TIME", help="The longest that a snippet may take. Default: as for `runner exec`.")
]
Trusted = Annotated[bool, typer.Option("--trusted", help="Trust whatever code the base holds, now and later.")]


@options.with_settings("serve")
def serve(
    flags: options.Flags,
    host: Host = "127.0.0.1",
    port: Port = 8377,
    token_file: TokenFile = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="Runs side by side.")] = 1,
    max_queue: Annotated[int, typer.Option(metavar="N", min=1, help="Tasks that may wait. Then 429.")] = 256,
    max_body: Annotated[str, typer.Option(metavar="SIZE", help="The largest request. Above it, 413.")] = "1m",
    exec_timeout: ExecTimeout = None,
    base: options.Base = None,
    scratch: options.Scratch = False,
    trusted: Trusted = False,
    untrusted: options.Untrusted = False,
    as_json: AsJson = False,
) -> int:
    """Take tasks over HTTP, from a workflow engine or a script.

    A request gives the task alone. The repository, the reach, the checks and the login are those given here.

    \b
    Example:
      runner serve --base main --verify "pytest -q"
    """
    if missing := [name for name in ("fastapi", "uvicorn") if not find_spec(name)]:
        message = f"`runner serve` needs {' and '.join(missing)}, from the extra `serve`"
        raise Refusal("missing_extra", message, "in a clone of the runner: pip install '.[serve]'")
    from runner.features.webhook.server import listen, serve_on

    body_limit = options.size("--max-body", max_body)
    snippet_limit = None if exec_timeout is None else options.seconds("--exec-timeout", exec_timeout)
    if 0 in (body_limit, snippet_limit):
        raise UsageError("bad_option", f"{'--exec-timeout' if body_limit else '--max-body'} is 0", "give more")
    runner = Runner()
    home = runner.home
    template = Request("(to come)", runner.repo, flags, base, scratch=scratch, trusted=trusted, untrusted=untrusted)
    plan = runner.plan(template, ask=ask_for_trust)
    warnings = list(plan.warnings)
    if jobs > 1 and plan.takes_turns(home):
        jobs = 1
        warnings.append("with --auth copy, runs take turns at the login; for --jobs, give --auth lease or broker")
    for_snippets = settings.from_serve(flags)
    snippet_limit = settings.resolve(for_snippets | {"timeout": snippet_limit}, home).timeout
    bounds = Bounds(jobs, max_queue, body_limit, os.cpu_count() or 1, snippet_limit)

    folder = folder_for(home, plan.source.root)
    tickets = Tickets(home, folder, max_queue)
    token, token_path = find_token(token_file, folder)
    dispatcher = Dispatcher(runner, tickets, template, _log)
    service = Service(runner, tickets, dispatcher, for_snippets, bounds, _log)
    with contextlib.closing(listen(host, port)) as listener:
        address, port = listener.getsockname()[:2]
        if not is_loopback(address):
            warnings.append(f"other machines can reach {address}, and the token travels unencrypted; put TLS in front")
        facts = {
            "url": f"http://{join_authority(address, port)}",
            "token_file": token_path and storable(str(token_path)),
            "repo": plan.source.root and storable(str(plan.source.root)),
            "jobs": jobs,
            "resumed": len(tickets.all_open()),
            "warnings": warnings,
        }
        serve_on(listener, service, token, on_ready=lambda: _greet(facts, as_json=as_json))
    if left := len(tickets.all_open()):
        _log(f"stopped with {counted(left, 'task')} open: runs go on, and the queue waits for the next start")
    return 0


def _greet(facts: Document, *, as_json: bool) -> None:
    for warning in facts["warnings"]:
        say(f"warning: {warning}", err=True)
    if as_json:
        say_json(facts)
        return
    say(f" POST {facts['url']}/webhook/agent-task", lead="listening:", colour="cyan")
    say_rows(
        [
            ("works in", facts["repo"] or "a new scratch folder for each task"),
            ("token", f"in {facts['token_file'] or TOKEN_VARIABLE}"),
            ("queue", f"{counted(facts['resumed'], 'task')} from before, {facts['jobs']} at a time"),
        ]
    )


def _log(text: str) -> None:
    say(f"{time.strftime('%H:%M:%S')} {one_line(text, 900)}", err=True)
