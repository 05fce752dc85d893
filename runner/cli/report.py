"""`runner report`."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.diff import say_styled
from runner.cli.here import runner_here
from runner.cli.long_output import say_long_json, write_pieces
from runner.cli.output import AsJson, RunId, say, say_json
from runner.errors import Refusal, UsageError, describe
from runner.review.report import Format, draw
from runner.review.report.content import open_outline
from runner.review.report.terminal import as_lines
from runner.store.home import RunPaths
from runner.store.logs import LOG_LIMIT, tail_of
from runner.text import storable

_HIDDEN_OUTPUT = "Print the output of the hidden tests instead. No report holds it."
_BY_ENDING = {".md": Format.MARKDOWN, ".markdown": Format.MARKDOWN, ".html": Format.HTML, ".htm": Format.HTML}


def report(
    run: RunId,
    chosen: Annotated[Format | None, typer.Option("--format", help="Default: by FILE's ending, or text.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it there.")] = None,
    hidden_output: Annotated[bool, typer.Option("--hidden-output", help=_HIDDEN_OUTPUT)] = False,
    as_json: AsJson = False,
) -> None:
    """Lay out a run for review: in the terminal, as Markdown or as an HTML page.

    \b
    Examples:
      runner report last -o report.html
      runner report last --format markdown | gh pr create --title "Fix leap years" --body-file -
    """
    if hidden_output:
        if chosen or output:
            raise UsageError("bad_option", "--hidden-output excludes --format and --output", "leave them out")
        _print_hidden_output(runner_here().find(run), as_json=as_json)
        return
    record = runner_here().get(run)
    form = chosen or _BY_ENDING.get(output.suffix.lower() if output else "", Format.TEXT)
    with open_outline(record) as outline:
        if output:
            _save(draw(outline, form), output)
        if as_json:
            path = storable(str(output.absolute())) if output else None
            verdict = record.outcome or record.state
            text = draw(outline, form)
            say_long_json({"id": record.id, "verdict": verdict, "format": form, "path": path, "text": text})
        elif output:
            say(f" {output}", lead="written:")
        elif form is Format.TEXT:
            say_styled(as_lines(outline))
        else:
            write_pieces(draw(outline, form))


def _save(pieces: Iterable[str], output: Path) -> None:
    try:
        with output.open("w", encoding="utf-8") as stream:
            stream.writelines(pieces)
    except OSError as error:
        raise UsageError("bad_option", f"--output: {describe(error)}", "name a file that you can write") from None


def _print_hidden_output(paths: RunPaths, *, as_json: bool) -> None:
    logs = {log.name: tail_of(log, LOG_LIMIT) for log in sorted(paths.hidden_output.glob("*.log"))}
    if not logs:
        raise Refusal("no_hidden_tests", f"run {paths.id} has no output of hidden tests", f"runner show {paths.id}")
    if as_json:
        say_json({"id": paths.id, "logs": logs})
        return
    for name, text in logs.items():
        say(f"== {name}\n{textwrap.indent(text, '  ')}")
