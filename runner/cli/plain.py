"""Reading a plain command line without typer's parser, which loads pydantic for any value that is not a flag."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, get_args

from typer.models import OptionInfo


def values_of(command: Callable[..., object], words: Sequence[str]) -> dict[str, Any] | None:
    """The arguments of a command whose parameters are text, lists of text and flags, as typer would give them.

    ``None`` for anything else, such as `--help` or a mistake, which is typer's to answer.
    """
    options: dict[str, tuple[str, object]] = {}
    arguments = []
    for name, parameter in inspect.signature(command).parameters.items():
        kind, info = get_args(parameter.annotation)
        if isinstance(info, OptionInfo):
            # In an annotation, the place of the default holds the option's first name.
            options[info.default if isinstance(info.default, str) else f"--{name.replace('_', '-')}"] = name, kind
        else:
            arguments.append(name)
    values: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        flag, has_value, attached = word.partition("=")
        if flag not in options:
            if not arguments or (word.startswith("-") and word != "-"):
                return None
            values[arguments.pop(0)] = word
            continue
        name, kind = options[flag]
        if kind is bool:
            if has_value:
                return None
            values[name] = True
        elif (value := attached if has_value else next(rest, None)) is None:
            return None
        else:
            values[name] = [*values.get(name, []), value] if kind == list[str] | None else value
    return None if arguments else values
