"""`runner check`."""

from typing import Annotated

import typer

from runner.api import Runner
from runner.cli import options
from runner.cli.output import AsJson
from runner.cli.start import run_plan
from runner.preflight.request import Request

_AGAINST = "Compare with the merge base of this. Default: HEAD, or for HEAD itself, the remote's default branch."


@options.with_settings("check")
def check(
    flags: options.Flags,
    base: Annotated[str, typer.Option(metavar="REF", help="The commit to check, such as FETCH_HEAD.")] = "HEAD",
    against: Annotated[str | None, typer.Option(metavar="REF", help=_AGAINST)] = None,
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
    runner = Runner()
    plan = runner.plan(Request.to_check(runner.repo, flags, base, against))
    return run_plan(runner, plan, detached=detached, dry_run=dry_run, as_json=as_json)
