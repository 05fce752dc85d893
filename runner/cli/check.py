"""`runner check`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.cli import options
from runner.cli.output import AsJson
from runner.cli.start import launch
from runner.preflight.planner import Preflight
from runner.preflight.request import Request
from runner.store.home import Home
from runner.text import storable


@options.with_settings(only=(*options.SETUP_KEYS, "verify", "verify_timeout", "allow_host"))
def check(
    flags: options.Flags,
    base: Annotated[str, typer.Option(metavar="REF", help="The commit to check, such as FETCH_HEAD.")] = "HEAD",
    detached: options.Detach = False,
    dry_run: options.DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Run set-up and checks on a stranger's code: no agent, no login.

    \b
    Example:
      git fetch origin pull/7/head
      runner check --base FETCH_HEAD --verify "pytest -q"
    """
    home = Home.current()
    request = Request(storable(f"Check {base}"), Path.cwd(), flags, base, untrusted=True, kind="check")
    return launch(home, Preflight(request, home).plan(), detached=detached, dry_run=dry_run, as_json=as_json)
