"""Commands, arguments and flags, from the command line's own tree."""

import typer

from tests.released.private import build_typer_app

_MOST_ARGUMENTS = 3


def facts(rig):
    root = typer.main.get_command(build_typer_app())
    yield from _command(root, root.context_class(root, **root.context_settings), "runner")
    yield f"runner --version prints {rig.runner('--version').out.split(' ')[0]!r} first"


def _command(command, context, name):
    parameters = command.get_params(context)
    options = [parameter for parameter in parameters if parameter.param_type_name == "option"]
    arguments = [parameter for parameter in parameters if parameter.param_type_name == "argument"]
    if not any(option.required for option in options):
        yield f"{name} needs no flag"
    for option in options:
        yield from (f"{name} {fact}" for fact in _option(option))
    least = sum(argument.required for argument in arguments)
    most = sum(argument.nargs if argument.nargs > 0 else _MOST_ARGUMENTS for argument in arguments)
    yield from (f"{name} runs with {count} argument(s)" for count in range(least, most + 1))
    for word in command.list_commands(context) if hasattr(command, "list_commands") else ():
        child = command.get_command(context, word)
        yield from _command(child, child.context_class(child, parent=context), f"{name} {word}")


def _option(option):
    """Each spelling stands alone, so that a flag may become another's alias."""
    for flag in option.opts:
        yield f"{flag} takes {'no' if option.is_flag else 'a'} value"
        yield from (f"{flag} is also {other}" for other in option.opts if len(other) < len(flag))
        yield from (f"{flag} is negated by {other}" for other in option.secondary_opts)
        if option.multiple:
            yield f"{flag} can be repeated"
        if not option.is_flag and option.default not in (None, [], ()):
            yield f"{flag} defaults to {option.default}"
