"""The lines of a failed command's output that say what went wrong. Tools end with totals and advice, not with those."""

import re
from collections.abc import Iterable
from pathlib import Path

from runner.store.logs import tail_of
from runner.units import MIB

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
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LONGEST = 400


def without_colour(line: str) -> str:
    return _COLOUR.sub("", line)


def names_a_failure(line: str) -> bool:
    return bool(_FAILURE.search(without_colour(line[:_LONGEST]).rstrip()))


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
