"""Reading commands without running them: a shell line into its programs, and a `runner` command by the real CLI."""

import functools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import typer

from runner.cli.app import build
from runner.config.settings import Settings

UNKNOWN_VALUE = "UNKNOWN"
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_HERE_DOCUMENT = re.compile(r"<<-?\s*(['\"])(\w+)\1([^\n]*)\n.*?\n\s*\2$", re.DOTALL | re.MULTILINE)
_PLACEHOLDER = re.compile(r"<[A-Za-z][\w-]*>")
_WRAPPERS = ("sudo", "env", "export", "nohup", "time", "exec", "then", "else", "do", "if", "while", "until", "!", "{")


@dataclass
class Call:
    """One program in a shell line."""

    words: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """The names that it sets."""
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    """Files, by redirection."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""


def calls_in(line: str) -> Iterator[Call]:
    """Those in substitutions and in `sh -c` too. Raises ``ValueError`` for an open quote or bracket."""
    line = _PLACEHOLDER.sub(UNKNOWN_VALUE, _HERE_DOCUMENT.sub(r"\3", line.replace("\\\n", " ")))
    pieces, substituted = _split(line)
    for inner in substituted:
        yield from calls_in(inner)
    for piece in pieces:
        call = _call(piece)
        if call.program in ("sh", "bash", "zsh") and len(call.words) == 3 and re.fullmatch(r"-l?c", call.words[1]):
            yield from calls_in(call.words[2])
            call.words = []
        if call != Call():
            yield call


def _split(line: str) -> tuple[list[str], list[str]]:
    """The line's simple commands, and the commands that are substituted into them."""
    pieces = [""]
    substituted = []
    quote = ""
    at = 0
    while at < len(line):
        here = line[at]
        rest = line[at:]
        step = 1
        if quote != "'" and here == "\\":
            step = 2
            pieces[-1] += rest[:step]
        elif quote != "'" and rest.startswith(("$(", "`")):
            step = rest.index("`", 1) + 1 if here == "`" else _closing_bracket(rest) + 1
            substituted.append(rest[1 if here == "`" else 2 : step - 1])
            pieces[-1] += UNKNOWN_VALUE
        elif quote or here in "'\"":
            quote = "" if here == quote else quote or here
            pieces[-1] += here
        elif here == "#" and not pieces[-1][-1:].strip():
            step = len(rest.partition("\n")[0])
        elif redirect := re.match(r">&\d|&?>>?|<", rest):
            pieces[-1] = re.sub(r"(?<!\S)\d$", "", pieces[-1])
            pieces[-1] += " " if redirect[0][-1].isdigit() else f" \0{redirect[0][-1]} "
            step = redirect.end()
        elif here in ";&|()\n":
            pieces.append("")
        else:
            pieces[-1] += here
        at += step
    return pieces, substituted


def _closing_bracket(text: str) -> int:
    depth = 0
    for at, character in enumerate(text):
        depth += {"(": 1, ")": -1}.get(character, 0)
        if character == ")" and not depth:
            return at
    raise ValueError("No closing bracket")


def _call(piece: str) -> Call:
    call = Call()
    words = iter(shlex.split(piece))
    for word in words:
        if word in ("\0<", "\0>"):  # marked, since a quoted > is a word like any other
            (call.reads if word == "\0<" else call.writes).append(next(words, ""))
        elif call.words:
            call.words.append(word)
        elif _ASSIGNMENT.match(word):
            call.variables.append(word.partition("=")[0])
        elif word == "timeout":
            next(words, "")
        elif word not in (*_WRAPPERS, "fi", "done", "}"):
            call.words.append(word)
    return call


@dataclass(frozen=True)
class Invocation:
    command: str
    """Such as ``auth status``."""
    given: dict[str, Any]
    """What was typed, by an option's longest flag or an argument's name. A switch that was turned off is `--no-…`."""


@functools.cache
def cli() -> Any:
    return typer.main.get_command(build())


def commands(group: Any = None, prefix: str = "") -> dict[str, Any]:
    """Every command that can be run, by the words that name it."""
    found: dict[str, Any] = {}
    for name, command in (group or cli()).commands.items():
        found |= commands(command, f"{prefix}{name} ") if hasattr(command, "commands") else {prefix + name: command}
    return found


def parse_runner(arguments: Sequence[str], *, whole: bool = True) -> Invocation:
    """Raises ``ValueError`` with the CLI's own words. A mention that is not ``whole`` may lack a required part."""
    command = cli()
    names = list[str]()
    rest = list(arguments)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        if rest[0] not in command.commands:
            raise ValueError(f"No such command: {' '.join(['runner', *names, rest[0]])}")
        names.append(rest.pop(0))
        command = command.commands[names[-1]]
    if rest in (["--help"], ["-h"]) or (rest == ["--version"] and not names):
        return Invocation("help", {})
    if not whole and not rest:
        return Invocation(" ".join(names), {})
    if hasattr(command, "commands"):
        raise ValueError(f"Missing command after: {' '.join(['runner', *names])}")
    try:
        given = _typed(command.make_context(names[-1], rest, help_option_names=[]))
    except typer.TyperException as error:
        is_cut_short = type(error).__name__ == "MissingParameter" or "requires an argument" in error.format_message()
        if whole or not is_cut_short:
            raise ValueError(error.format_message()) from None
        given = {}
    _check_settings(given)
    return Invocation(" ".join(names), given)


def _typed(context: Any) -> dict[str, Any]:
    given = {}
    for parameter in context.command.params:
        value = context.params.get(parameter.name)
        if context.get_parameter_source(parameter.name).name != "COMMANDLINE":
            continue
        if value is False:
            given[max(parameter.secondary_opts, key=len)] = True
        elif value not in (None, (), []):
            given[max(parameter.opts, key=len)] = _alone_if_single(parameter.name, value)
    return given


def _alone_if_single(key: str, value: Any) -> Any:
    """`start` takes a value for each candidate of some single settings. Values that differ all stay."""
    is_single = key in Settings.model_fields and Settings.model_fields[key].default != []
    return value[0] if is_single and isinstance(value, tuple | list) and len(set(value)) == 1 else value


def _check_settings(given: dict[str, Any]) -> None:
    """The CLI takes a setting's value as text, and the settings judge it. Capitals are a placeholder."""
    for flag, value in given.items():
        key = flag.removeprefix("--").replace("-", "_")
        if key in Settings.model_fields and isinstance(value, str) and not re.match(r"[A-Z$]", value):
            Settings.model_validate({key: value})
