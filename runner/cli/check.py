"""`runner check`."""

from typing import Annotated

import typer

from runner.api import Runner
from runner.cli import options
from runner.cli.output import AsJson
from runner.cli.start import run_plan
from runner.preflight.request import Request


@options.with_settings("check")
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
    runner = Runner()
    plan = runner.plan(Request.to_check(runner.repo, flags, base))
    return run_plan(runner, plan, detached=detached, dry_run=dry_run, as_json=as_json)
