"""Making other people's text safe to show and to store."""

import re
from collections.abc import Sequence

# Terminal controls, the characters that reorder or split a line, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _escaped(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey. Line feeds and tabs stay."""
    return _UNPRINTABLE.sub(_escaped, text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200) -> str:
    """A printable excerpt that cannot start a line of its own."""
    line = printable(" ".join(text[: limit * 8].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def storable(text: str) -> str:
    """Text that JSON can hold: a file name's undecodable bytes are spelled out."""
    return _SURROGATE.sub(_escaped, text)


def some_of(items: Sequence[str], limit: int = 5) -> str:
    """``a, b and 3 more``."""
    shown = ", ".join(one_line(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
