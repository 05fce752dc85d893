"""The lines of a failed command's output that say what went wrong. Tools end with totals and advice, not with those."""

import io
import re
from collections.abc import Iterable, Iterator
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
# Each line that `_FAILURE` matches holds one of these, and none crosses a line's end. Since each begins with a plain
# character, they are many times quicker to look for.
_CLUE = re.compile(
    r"""
    E[ ][ ] | FAIL | ERROR(?<![^\n\[]ERROR) | \.\.\.[ ]*ERROR | not[ ]ok | ✕ | ✖ | ✗ | \u00d7 | ● | \*Failed | panic
    | Error(?::|[^\S\n]) | Exception(?::|[^\S\n]) | xpected: | Received: | actual: | left: | right:
    | error(?:[\[:]|[ ]TS) | :\d+(?:[^\S\n]+error|:[ ][A-Z]+\d) | CMake[ ]Error | fatal:
    | not[ ]found | No[ ]such[ ]file | Permission[ ]denied
    """,
    re.VERBOSE,
)
_SIFTED_AT_ONCE = 64 * KIB
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LONGEST = 400


def without_colour(line: str) -> str:
    return _COLOUR.sub("", line)


def names_a_failure(line: str) -> bool:
    return bool(_FAILURE.search(without_colour(line[:_LONGEST]).rstrip()))


def suspect_lines(output: bytes) -> Iterator[bytes]:
    """The lines of a long output that are worth asking `names_a_failure` about, in their order, and each once."""
    stream = io.BytesIO(output)
    seen = set()
    while part := stream.read(_SIFTED_AT_ONCE) + stream.readline():
        if not _CLUE.search(_plain(part)):
            continue
        lines = list(dict.fromkeys(part.split(b"\n")))
        text = _plain(b"\n".join(lines))
        number = position = 0
        for clue in _CLUE.finditer(text):
            number += text.count("\n", position, clue.start())
            position = clue.start()
            if lines[number] not in seen:
                seen.add(lines[number])
                yield lines[number]


def _plain(output: bytes) -> str:
    """A line loses its colour when it is shown, and once more when it is judged."""
    return without_colour(without_colour(output.decode(errors="replace")))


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
