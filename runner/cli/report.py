"""`runner report`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.diff import say_styled
from runner.cli.output import AsJson, RunId, say, say_json, write
from runner.cli.runs import find_run
from runner.errors import UsageError, describe
from runner.review.report.content import report_of
from runner.review.report.markdown import as_markdown
from runner.review.report.outline import Report
from runner.review.report.page import as_html
from runner.review.report.terminal import as_lines
from runner.store.records import read_record
from runner.text import printable, storable


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    HTML = "html"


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
    paths = find_run(run)
    outline = report_of(read_record(paths), paths.evidence)
    form = chosen or _BY_ENDING.get(output.suffix.lower() if output else "", Format.TEXT)
    text = _drawn(outline, form)
    if output:
        try:
            output.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UsageError("bad_option", f"--output: {describe(error)}", "name a file that you can write") from None
    if as_json:
        path = storable(str(output.absolute())) if output else None
        say_json({"id": paths.id, "verdict": outline.verdict, "format": form, "path": path, "text": text})
    elif output:
        say(f" {output}", lead="written:")
    elif form is Format.TEXT:
        say_styled(as_lines(outline))
    else:
        write(text, sys.stdout)


def _drawn(outline: Report, form: Format) -> str:
    if form is Format.TEXT:
        return "".join("".join(printable(text) for _, text in line) + "\n" for line in as_lines(outline))
    return as_html(outline) if form is Format.HTML else as_markdown(outline)
