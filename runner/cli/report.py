"""`runner report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.diff import say_styled
from runner.cli.here import runner_here
from runner.cli.output import AsJson, RunId, say, say_json, write
from runner.errors import UsageError, describe
from runner.review.report import Format, render
from runner.review.report.content import outline_of
from runner.review.report.terminal import as_lines
from runner.text import storable

_BY_ENDING = {".md": Format.MARKDOWN, ".markdown": Format.MARKDOWN, ".html": Format.HTML, ".htm": Format.HTML}


def report(
    run: RunId,
    chosen: Annotated[Format | None, typer.Option("--format", help="Default: by FILE's ending, or text.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it there.")] = None,
    as_json: AsJson = False,
) -> None:
    """Lay out a run for review: in the terminal, as Markdown or as an HTML page.

    \b
    Examples:
      runner report last -o report.html
      runner report last --format markdown | gh pr create --title "Fix leap years" --body-file -
    """
    record = runner_here().get(run)
    form = chosen or _BY_ENDING.get(output.suffix.lower() if output else "", Format.TEXT)
    if form is Format.TEXT and not (output or as_json):
        say_styled(as_lines(outline_of(record)))
        return
    text = render(record, form)
    if output:
        try:
            output.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UsageError("bad_option", f"--output: {describe(error)}", "name a file that you can write") from None
    if as_json:
        path = storable(str(output.absolute())) if output else None
        verdict = record.outcome or record.state
        say_json({"id": record.id, "verdict": verdict, "format": form, "path": path, "text": text})
    elif output:
        say(f" {output}", lead="written:")
    else:
        write(text, sys.stdout)
