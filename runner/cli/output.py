"""Printing. Every word passes through here, where nothing in it can act on a terminal."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TextIO

import typer

from runner.errors import Refusal, RunnerError
from runner.text import printable

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout.")]


def complete_run_id(incomplete: str) -> list[str]:
    from runner.store.home import Home

    return [name for name in ("last", *reversed(Home.current().run_ids())) if name.startswith(incomplete)]


def run_argument(text: str) -> Any:
    return typer.Argument(metavar="ID", help=text, autocompletion=complete_run_id)


RunId = Annotated[str, run_argument("A run's id, its start or its end, or `last`: this repository's newest.")]


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def can_ask() -> bool:
    """Whether a question would be seen, and could be answered."""
    return is_terminal(sys.stdin) and is_terminal(sys.stderr)


def say(text: str = "", *, lead: str = "", colour: str | None = None, err: bool = False) -> None:
    """Print ``lead`` in bold or colour, then ``text``."""
    stream = sys.stderr if err else sys.stdout
    styled = lead and is_terminal(stream) and not os.environ.get("NO_COLOR")
    start = typer.style(printable(lead), fg=colour, bold=True) if styled else printable(lead)
    write(f"{start}{printable(text)}\n", stream)


def say_json(value: Any) -> None:
    write(json.dumps(value, indent=2) + "\n", sys.stdout)


def write(text: str, stream: TextIO | None) -> bool:
    """Whether anybody still reads. A closed terminal or pipe must change neither the work nor the exit code."""
    if stream is None:
        return False
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:
        # Python flushes once more as it exits, and a failure then would become the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return False
    return True


def say_rows(rows: Iterable[tuple[str, str]], *, err: bool = False) -> None:
    """Labelled lines. A label that repeats is shown once."""
    previous = None
    for label, text in rows:
        say(f"  {'' if label == previous else label:<10} " + text.replace("\n", "\n" + " " * 13), err=err)
        previous = label


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, err: bool = False) -> None:
    first, *lines = table(header, rows)
    say(lead=first, err=err)
    say("\n".join(lines), err=err)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows)]


def print_error(error: RunnerError, *, as_json: bool) -> None:
    if as_json:
        say_json({"error": error.as_json()})
    for problem in (error.problems if isinstance(error, Refusal) else None) or [error]:
        say(f" {problem.message}", lead=f"{problem.code}:", colour="red", err=True)
        if problem.fix:
            say(f"  try: {problem.fix}", err=True)


def confirm(question: str) -> bool:
    """No, where there is no terminal to ask on."""
    if not can_ask():
        return False
    return typer.confirm(printable(question), default=False, err=True)
