"""The lines of a failed command's output that say what went wrong. Tools end with totals and advice, not with those."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from runner.store.logs import tail_of
from runner.units import KIB, MIB

_SEARCHED = MIB
_FAILURE = re.compile(
    r"""
    ^E[ ]{2,}\S | ^(FAILED|ERROR|FAIL)\b | ^\s*(not[ ]ok|---[ ]FAIL|[✕✖✗\u00d7●])[ :]   # test runners
    | \.{3}[ ]*(FAILED|FAIL|ERROR)$ | \*\*\*Failed | panicked[ ]at | ^panic:
    | ^\s*[\w.]*(Error|Exception)\b[:\s] | ^\s*(Expected|Received|expected|actual|left|right):  # what was wrong
    | \berror(\[\w+\]|[ ]TS\d+)?: | ^\s*\d+:\d+\s+error\b | ^\S+:\d+:\d+:[ ][A-Z]+\d+[ ]  # compilers and linters
    | ^\[ERROR\][ ].*(:\[\d|:\d|FAIL) | ^CMake[ ]Error | ^fatal:
    | (not[ ]found|No[ ]such[ ]file[ ]or[ ]directory|Permission[ ]denied)$
    """,
    re.VERBOSE,
)
# Each line that `_FAILURE` matches holds one of these, and none crosses a line's end. A search is quick only if it can
# pass over most characters, so each begins with a rare one, and looks behind for the rest of its word.
_CLUE = re.compile(
    r"""
    E (?: [ ][ ] | RROR(?<![^\n\[]ERROR) | (?:rror|xception)(?::|[^\S\n]) ) | FAIL | \*Failed | \.\.\.[ ]*ERROR
    | ✕ | ✖ | ✗ | \u00d7 | ● | CMake[ ]Error | No[ ]such[ ]file | Permission[ ]denied
    | : (?: (?<=xpected:) | (?<=Received:) | (?<=actual:) | (?<=left:) | (?<=right:) | (?<=error:) | (?<=fatal:)
          | (?<=panic:) | \d+(?:[^\S\n]+error|:[ ][A-Z]+\d) )
    | k (?: (?<=not[ ]ok) | (?<=panick) ) | f(?<=not[ ]f)ound | \[(?<=error\[) | TS(?<=error[ ]TS)
    """,
    re.VERBOSE,
)
_SIFTED_AT_ONCE = 64 * KIB
_MANY_CLUES = 100
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LONGEST = 400


def without_colour(line: str) -> str:
    return _COLOUR.sub("", line) if "\x1b" in line else line


def names_a_failure(line: str) -> bool:
    return bool(_FAILURE.search(without_colour(line[:_LONGEST]).rstrip()))


def suspect_lines(output: bytes) -> Iterator[bytes]:
    """The lines of a long output that are worth asking `names_a_failure` about, in their order, and each once."""
    stream = io.BytesIO(output)
    seen = set()
    while part := stream.read(_SIFTED_AT_ONCE) + stream.readline():
        numbers = list(islice(_lines_with_clues(part), _MANY_CLUES))
        if len(numbers) == _MANY_CLUES:  # most often one line, over and over
            part = b"\n".join(dict.fromkeys(part.split(b"\n")))
            numbers = list(_lines_with_clues(part))
        lines = part.split(b"\n") if numbers else []
        for number in numbers:
            if lines[number] not in seen:
                seen.add(lines[number])
                yield lines[number]


def _lines_with_clues(output: bytes) -> Iterator[int]:
    """Their numbers, from 0, once for each clue."""
    text = without_colour(without_colour(output.decode(errors="replace")))  # as to show a line, and then to judge it
    number = position = 0
    for clue in _CLUE.finditer(text):
        number += text.count("\n", position, clue.start())
        position = clue.start()
        yield number


def failure_lines(lines: Iterable[str], limit: int) -> list[str]:
    """The first that name a failure, since later ones often only follow from it. With none, the last of all."""
    written = [line for line in map(without_colour, lines) if line.strip()]
    return list(dict.fromkeys(filter(names_a_failure, written)))[:limit] or written[-limit:]


def failure_lines_in(log: Path, limit: int) -> list[str]:
    return failure_lines(tail_of(log, _SEARCHED).splitlines(), limit)


def failures_and_tail(log: Path, size: int) -> str:
    """The log's end, after the failures that came before it. Lines stay whole, so that secrets in them are found."""
    tail = tail_of(log, size)
    in_tail = without_colour(tail)
    earlier = [line for line in failure_lines_in(log, 10) if line not in in_tail and len(line) <= _LONGEST]
    return "\n".join([*earlier, "[…]", tail]) if earlier else tail
