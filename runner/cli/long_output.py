"""Printing output that is never in memory all at once."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping

from runner.cli.output import write
from runner.units import KIB

_AT_ONCE = 64 * KIB


def write_pieces(pieces: Iterable[str]) -> None:
    """To stdout, as they are, for as long as anybody reads."""
    waiting: list[str] = []
    size = 0
    for piece in pieces:
        waiting.append(piece)
        size += len(piece)
        if size >= _AT_ONCE:
            if not write("".join(waiting), sys.stdout):
                return
            waiting.clear()
            size = 0
    write("".join(waiting), sys.stdout)


def say_long_json(fields: Mapping[str, object]) -> None:
    """As `say_json` would. An iterator is the pieces of one string, and any other object gives its `as_json()`."""
    write_pieces(_json_pieces(fields))


def _json_pieces(fields: Mapping[str, object]) -> Iterator[str]:
    encoder = json.JSONEncoder(indent=2, default=lambda value: value.as_json())
    for number, (name, value) in enumerate(fields.items()):
        yield f"{',' if number else '{'}\n  {json.dumps(name)}: "
        if isinstance(value, Iterator):
            yield '"'
            yield from (json.dumps(piece)[1:-1] for piece in value)
            yield '"'
        else:
            yield from (piece.replace("\n", "\n  ") for piece in encoder.iterencode(value))
    yield "\n}\n"
