"""Making other people's text safe to show and to store."""

import re
import textwrap
from collections.abc import Sequence

_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f"
_LINE_BREAKS = "\u2028\u2029"
# Marks, embeddings, overrides and isolates, then the old switches for mirroring and shaping. All are invisible.
_BIDI = "\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\u206a-\u206f"
_NOT_UTF8 = "\ud800-\udfff"
_UNPRINTABLE = re.compile(f"[{_CONTROLS}{_LINE_BREAKS}{_BIDI}{_NOT_UTF8}]")
_PLAIN_ASCII = bytes(code for code in range(128) if not _UNPRINTABLE.match(chr(code)))
_SUBJECT_LENGTH = 72
_SURROGATE = re.compile(f"[{_NOT_UTF8}]")


def _escaped(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey. Line feeds and tabs stay."""
    if text.isascii() and not text.encode().translate(None, _PLAIN_ASCII):  # many times quicker than the pattern
        return text
    return _UNPRINTABLE.sub(_escaped, text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200) -> str:
    """A printable excerpt that cannot start a line of its own."""
    line = printable(" ".join(text[: limit * 8].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def excerpt(text: str, limit: int, length: int | None = None) -> str:
    """``length`` is that of the whole, where ``text`` is only its start."""
    more = (len(text) if length is None else length) - limit
    return text if more <= 0 else f"{text[:limit]}… [{more:,} more characters]"


def subject_of(text: str) -> str:
    """Its first line, at the length of a commit's subject, and cut between words where it has any."""
    line = one_line(text.strip().partition("\n")[0], 2 * _SUBJECT_LENGTH)
    cut = textwrap.shorten(line, _SUBJECT_LENGTH, placeholder="…", break_on_hyphens=False, break_long_words=False)
    return one_line(line, _SUBJECT_LENGTH) if cut == "…" else cut


def storable(text: str) -> str:
    """Text that JSON can hold: a file name's undecodable bytes are spelled out."""
    return _SURROGATE.sub(_escaped, text)


def some_of(items: Sequence[str], limit: int = 5) -> str:
    """``a, b and 3 more``."""
    shown = ", ".join(one_line(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
