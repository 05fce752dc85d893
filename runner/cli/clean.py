"""`runner clean`."""

from typing import Annotated

import typer

from runner.cli.here import runner_here
from runner.cli.options import seconds, size
from runner.cli.output import AsJson, run_argument, say, say_json
from runner.text import one_line, some_of
from runner.units import format_size


def clean(
    run: Annotated[str | None, run_argument("A run. Default: all, and the caches.")] = None,
    older_than: Annotated[str, typer.Option(metavar="TIME", help="Only what is this old, such as 7d.")] = "0",
    keep_cache: Annotated[str, typer.Option(metavar="SIZE", help="Keep this much of the newest caches.")] = "0",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would go, and remove nothing.")] = False,
    evidence: Annotated[
        bool, typer.Option("--evidence", help="Remove records and logs too, also of batches and snippets.")
    ] = False,
    branches: Annotated[bool, typer.Option("--branches", help="Delete merged or applied result branches too.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Give up edits and commits that are on no branch.")] = False,
    as_json: AsJson = False,
) -> int:
    """Remove finished runs' worktrees, and caches. Evidence and branches stay."""
    cleaned = runner_here().clean(
        run or None,
        older_than=seconds("--older-than", older_than),
        keep_cache=size("--keep-cache", keep_cache),
        evidence=evidence,
        branches=branches,
        force=force,
        dry_run=dry_run,
    )
    if as_json:
        say_json(cleaned.model_dump(mode="json"))
        return 0
    for removal in cleaned.removed:
        say(f"{format_size(removal.bytes):>10}  {removal.kind.replace('_', ' '):<11}  {one_line(removal.name, 4096)}")
        if removal.ignored_files:
            say(f"{'':25}with these ignored files: {some_of(removal.ignored_files, 20)}")
    for refused in cleaned.refused:
        say(f" {refused.message}\n  try: {refused.fix}", lead="kept:", colour="yellow")
    total = format_size(sum(removal.bytes for removal in cleaned.removed))
    say(f"Would free {total}. Nothing was removed." if dry_run else f"Freed {total}.")
    return 0
