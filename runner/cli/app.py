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

# Each is a function, or a group, of this name in that module. Only the one that was typed is imported,
# so the lines of `runner --help` stand here.
_COMMANDS = {
    "start": ("start", "Take one task to a verified branch."),
    "continue": ("follow_up", "Send a result back with another task."),
    "check": ("check", "Run checks on a stranger's code, with no login."),
    "demo": ("demo", "Try a whole run, with no account."),
    "doctor": ("doctor", "Check everything that a run needs."),
    "init": ("init", "Write runner.toml for this project."),
    "trust": ("trust", "Let this repository's code run beside your login."),
    "prepare": ("prepare", "Run the set-up once, for later runs."),
    "ls": ("runs", "List runs."),
    "show": ("runs", "Show a run's verdict."),
    "logs": ("logs", "Print what a run did."),
    "wait": ("control", "Wait for a run, and exit with its code."),
    "stop": ("control", "Stop a run, and save its work."),
    "diff": ("diff", "Print a result's changes."),
    "report": ("report", "Write a review, as text, Markdown or HTML."),
    "apply": ("apply", "Bring a result onto your branch."),
    "diagnose": ("recovery", "Say what a run owns, and what to type next."),
    "recover": ("recovery", "Finish an interrupted run."),
    "clean": ("clean", "Remove worktrees and caches."),
    "auth": ("auth", "Look at, refresh or reconcile your login."),
    "exec": ("exec", "Run one snippet in a sandbox."),
    "executions": ("exec", "Look up the snippets that were run."),
    "batch": ("batch", "Run a file of tasks, here or on a cluster."),
    "serve": ("serve", "Take tasks over HTTP."),
    "delegate": ("delegate", "Start a run: the narrow entry for Codex."),
    "skill": ("skill", "Install the skill that teaches Codex to delegate."),
    "image": ("image", "Build a guest image."),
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


def _listed_only() -> None:
    raise UsageError("usage", "the command must be the first word", "runner --help")


def build(only: str | None = None) -> typer.Typer:
    """The whole command line, or as much as is needed when its first word is ``only``."""
    app = typer.Typer(
        name="runner",
        callback=_root,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in [only] if only and only in _COMMANDS else _COMMANDS:
        home, summary = _COMMANDS[name]
        if only not in (None, name):
            app.command(name, help=summary)(_listed_only)
            continue
        module = import_module(f"runner.cli.{home}")
        command = getattr(module, f"{name}_", None) or getattr(module, name)  # `continue` is a keyword
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def dispatch(arguments: Sequence[str] | None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    as_json = "--json" in (words[: words.index("--")] if "--" in words else words)
    # While the shell asks for completions, the command line is in a variable.
    typed = (os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS") or "").split()[1:]
    try:
        if words[0] == "exec":  # a snippet takes less time than typer's parser does to load
            from runner.cli.exec import exec_
            from runner.cli.plain import values_of

            if (values := values_of(exec_, words[1:])) is not None:
                sys.exit(exec_(**values))
        app = build((typed if "_RUNNER_COMPLETE" in os.environ and typed else words)[0])
        sys.exit(app(words, prog_name="runner", standalone_mode=False) or 0)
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
