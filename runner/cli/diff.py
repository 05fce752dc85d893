"""`runner diff`."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from runner.cli.here import runner_here
from runner.cli.long_output import say_long_json, write_pieces
from runner.cli.output import AsJson, RunId, is_terminal, say
from runner.errors import UsageError
from runner.models import RunRecord
from runner.review.diff import open_patch
from runner.review.patches import FilePatch, split_patch, totals
from runner.text import printable, storable

Line = Iterable[tuple[str, str]]
"""Pieces of text, each after the name of its style."""

_COLOURS = {"added": "green", "good": "green", "removed": "red", "bad": "red", "warn": "yellow", "hunk": "cyan"}
_BOLD = ("header", "good", "bad", "warn")
_BAR = 30
_WIDEST_NAME = 60


def diff(
    run: RunId,
    stat: Annotated[bool, typer.Option("--stat", help="List the files, with their counts of changed lines.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Write the exact patch, for a file or `git apply`.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print what a run changed, or has changed so far."""
    if raw and (stat or as_json):
        raise UsageError("bad_option", "--raw excludes --stat and --json", "leave one out")
    if raw and is_terminal(sys.stdout):
        raise UsageError("bad_option", "--raw would let the patch control this terminal", "send it to a file or a pipe")
    record = runner_here().get(run)
    with open_patch(record, binary=raw) as patch:
        if patch.warning:
            say(f"warning: {patch.warning}", err=True)
        if raw:
            with contextlib.suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as stream:
                stream.writelines(patch.content.chunks())
            return
        files = split_patch(patch.content)
        if as_json:
            found = record.model_dump(
                mode="json", include={"id", "base_commit", "merge_base", "result_commit", "flagged_files"}
            )
            say_long_json({**found, "files": files, "patch": None if stat else patch.texts()})
        elif not files:
            say(f"Run {record.id} changed nothing{'' if record.result_commit else ' so far'}.", err=True)
        elif stat:
            say_styled(_stat(files, record))
        else:
            _say_patch(files)


def say_styled(lines: Iterable[Line]) -> None:
    coloured = _is_coloured()
    write_pieces("".join(_styled(style if coloured else "", text) for style, text in line) + "\n" for line in lines)


def _say_patch(files: list[FilePatch]) -> None:
    coloured = _is_coloured()

    def shown(kind: str, piece: str) -> str:
        text, line_feed, _ = piece.partition("\n")
        return _styled(kind if coloured else "", text) + line_feed

    write_pieces(shown(*piece) for file in files for piece in file.pieces())
    if not is_terminal(sys.stdout) and not all(map(_prints_exactly, files)):
        say("warning: binary files and control characters are not shown as they are; --raw is exact", err=True)


def _is_coloured() -> bool:
    return is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")


def _styled(style: str, text: str) -> str:
    if not (style and text):
        return printable(text)
    return typer.style(printable(text), fg=_COLOURS.get(style), bold=style in _BOLD or None, dim=style == "dim" or None)


def _prints_exactly(file: FilePatch) -> bool:
    return not file.binary and all(printable(text) == text for text in file.section.texts())


def _bar_length(count: int, scale: float) -> int:
    return max(round(count * scale), 1) if count else 0


def _stat(files: list[FilePatch], record: RunRecord) -> Iterator[Line]:
    flagged = {flag.path: flag.reason for flag in reversed(record.flagged_files)}
    most = max(file.added + file.removed for file in files)
    width = min(max(len(file.name) for file in files), _WIDEST_NAME)
    scale = _BAR / max(most, _BAR)
    for file in files:
        reason = flagged.get(storable(file.path)) or flagged.get(storable(file.old_path or ""))
        yield [
            ("", f" {file.name:<{width}} | {file.added + file.removed:>{len(str(most))}} "),
            ("added", "+" * _bar_length(file.added, scale)),
            ("removed", "-" * _bar_length(file.removed, scale)),
            ("dim", f" ({', '.join(file.remarks)})" if file.remarks else ""),
            ("warn", f"  flagged: {reason}" if reason else ""),
        ]
    yield [("header", f" {totals(files)}")]
