"""The table of commands, and the one place where an error becomes a message."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

import runner
from runner.cli.output import print_error, say
from runner.errors import RunnerError, UsageError, describe

# Each is a function, or a group, of this name in that module. Only the one that was typed is imported.
_COMMANDS = {
    "start": "start",
    "continue": "follow_up",
    "check": "check",
    "demo": "demo",
    "doctor": "doctor",
    "init": "init",
    "trust": "trust",
    "prepare": "prepare",
    "ls": "runs",
    "show": "runs",
    "logs": "logs",
    "wait": "control",
    "stop": "control",
    "diff": "diff",
    "report": "report",
    "apply": "apply",
    "diagnose": "recovery",
    "recover": "recovery",
    "clean": "clean",
    "auth": "auth",
    "exec": "exec",
    "executions": "exec",
    "batch": "batch",
    "serve": "serve",
    "delegate": "delegate",
    "skill": "skill",
    "image": "image",
}


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"runner {runner.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Hand a coding task to Codex in a disposable sandbox. Get back a branch, a verdict and the evidence.

    New here? `runner demo` needs no account.
    """


def build(only: str | None = None) -> typer.Typer:
    app = typer.Typer(
        name="runner",
        callback=_root,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in [only] if only in _COMMANDS else _COMMANDS:
        assert name
        module = import_module(f"runner.cli.{_COMMANDS[name]}")
        command = getattr(module, f"{name}_", None) or getattr(module, name)  # `continue` is a keyword
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    as_json = "--json" in (words[: words.index("--")] if "--" in words else words)
    # While the shell asks for completions, the command line is in a variable.
    typed = (os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS") or "").split()[1:]
    try:
        sys.exit(
            build((typed if "_RUNNER_COMPLETE" in os.environ and typed else words)[0])(
                words, prog_name="runner", standalone_mode=False
            )
            or 0
        )
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(130)
    except Exception as error:
        if os.environ.get("RUNNER_TRACEBACK"):
            raise
        explained = _explained(error)
        print_error(explained, as_json=as_json)
        sys.exit(explained.exit_code)


def _explained(error: Exception) -> RunnerError:
    if isinstance(error, RunnerError):
        return error
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        return UsageError("usage", error.format_message(), f"{context.command_path if context else 'runner'} --help")
    if isinstance(error, OSError):
        return RunnerError("system_error", describe(error), "check the path, its permissions and the free disk space")
    return RunnerError("internal_error", describe(error), "report it, with what RUNNER_TRACEBACK=1 prints")
