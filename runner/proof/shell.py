"""The commands in a shell script, as far as its text shows them."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

UNKNOWN = "$_"
"""Stands where only running the script would tell the text."""

_SUBSTITUTION = re.compile(r"[$<]\(([^()]*)\)|`([^`]*)`")
_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#.*")
_TO_A_LOG = re.compile(r"(?<!\|)\|&?(?= *(?:tee|tail)\b[^|\n]*$)", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^{}]*)|[^{}]*)\}|\$(\w+)")
_OPERATORS = "();<>|&\n"
_DEEPEST = 5


class ShellCommand(NamedTuple):
    words: list[str]
    is_read: bool
    """Whether its output goes to another command or a file. Then it is most likely what is being tested."""


def commands_in(script: str) -> Iterator[ShellCommand]:
    script = _COMMENT.sub("", script.replace("\r\n", "\n").replace("\\\n", " "))
    substituted: list[str] = []
    for _ in range(_DEEPEST):
        substituted += map("".join, _SUBSTITUTION.findall(script))
        script = _SUBSTITUTION.sub(UNKNOWN, script)
    yield from _split(_TO_A_LOG.sub(";", script))
    for inner in substituted:
        yield from (command._replace(is_read=True) for command in _split(inner))


def expand(word: str, variables: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[3], found[2] or UNKNOWN), word)


def values_of(words: Sequence[str], *options: str) -> list[str]:
    """What these options are given, as `--name value` or `--name=value`."""
    values = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        option, has_value, value = word.partition("=")
        if option in options:
            values.append(value if has_value else following)
    return values


def _split(script: str) -> Iterator[ShellCommand]:
    words: list[str] = []
    is_read = False
    tokens = iter([*_tokens(script), "\n"])
    for token in tokens:
        if not token or token.strip(_OPERATORS):
            words.append(token)
        elif "<" in token or ">" in token:
            is_errors = words[-1:] == ["2"]
            target = next(tokens, "")
            is_read |= token in (">", ">>") and not is_errors and target != "/dev/null"
            words = words[:-1] if is_errors else words
        else:
            if words:
                yield ShellCommand(words, is_read or token.strip("()\n") == "|")
            words = []
            is_read = False


def _tokens(script: str) -> list[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace = " \t"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # a lone quote, as in a here-document
        return _tokens(re.sub(r"""["'\\]""", "", script))
