"""The table of commands, and the one place where an error becomes a message."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NamedTuple, NoReturn

import typer

import runner
from runner.cli.help import GroupedCommands, GroupedFlags
from runner.cli.output import print_error, say
from runner.errors import RunnerError, UsageError, describe


class _Command(NamedTuple):
    """A function, or a group, of the command's name in ``module``."""

    module: str
    summary: str


# Only the command that was typed is imported, so the lines of `runner --help` are here.
_GROUPS = {
    "Get started": {
        "demo": _Command("demo", "Try a whole run, with no account."),
        "init": _Command("init", "Write runner.toml for this project."),
        "trust": _Command("trust", "Allow this repository's code to run with your login."),
        "doctor": _Command("doctor", "Check everything that a run needs."),
    },
    "Run a task": {
        "start": _Command("start", "Give an agent a task, and get back a checked branch."),
        "continue": _Command("follow_up", "Give the agent another task on top of a result."),
        "check": _Command("check", "Run checks on a stranger's code, with no login."),
        "verify": _Command("verify", "Run the checks on your checkout, or again on a result."),
        "prepare": _Command("prepare", "Run the set-up once, and try the checks."),
        "shell": _Command("shell", "Open a shell in a sandbox, on a result or on HEAD."),
    },
    "Follow a run": {
        "ls": _Command("runs", "List runs."),
        "show": _Command("runs", "Show a run's verdict."),
        "logs": _Command("logs", "Print what a run did."),
        "wait": _Command("control", "Wait for a run, and exit with its code."),
        "stop": _Command("control", "Stop a run, and save its work."),
    },
    "Review a result": {
        "compare": _Command("candidates", "Rank the candidates for one task, side by side."),
        "diff": _Command("diff", "Print a result's changes."),
        "report": _Command("report", "Write a review, as text, Markdown or HTML."),
        "apply": _Command("apply", "Commit a result on your branch."),
        "pr": _Command("pr", "Push a result, and open a pull request."),
    },
    "Automate": {
        "batch": _Command("batch", "Run a file of tasks, here or on a cluster."),
        "serve": _Command("serve", "Take tasks over HTTP."),
        "skill": _Command("skill", "Install the skill that teaches Codex to delegate."),
        "delegate": _Command("delegate", "Start a run from inside Codex."),
        "mcp": _Command("mcp", "Let any assistant delegate, as an MCP server."),
    },
    "Run a snippet": {
        "exec": _Command("exec", "Run one snippet in a sandbox."),
        "executions": _Command("exec", "Look up the snippets that were run."),
    },
    "Repair and maintain": {
        "diagnose": _Command("recovery", "Explain a stuck run, and say what to type next."),
        "recover": _Command("recovery", "Finish an interrupted run."),
        "clean": _Command("clean", "Remove worktrees and caches."),
        "auth": _Command("auth", "Show, refresh or reconcile your Codex login."),
        "image": _Command("image", "Build an image for the sandbox."),
    },
}
_COMMANDS = {name: command for commands in _GROUPS.values() for name, command in commands.items()}
_HEADINGS = {name: heading for heading, commands in _GROUPS.items() for name in commands}


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"runner {runner.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Hand a coding task to an agent in a disposable sandbox. Get back a branch, a verdict and the evidence.

    New here? `runner demo` needs no account.
    """


def _listed_only() -> None:
    raise UsageError("usage", "the command must be the first word", "runner --help")


def build(only: str | None = None) -> typer.Typer:
    """The whole command line, or as much as is needed when its first word is ``only``."""
    app = typer.Typer(
        name="runner",
        cls=GroupedCommands,
        callback=_root,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in [only] if only and only in _COMMANDS else _COMMANDS:
        if only not in (None, name):
            app.command(name, help=_COMMANDS[name].summary, rich_help_panel=_HEADINGS[name])(_listed_only)
            continue
        module = import_module(f"runner.cli.{_COMMANDS[name].module}")
        command = getattr(module, f"{name}_", None) or getattr(module, name)  # `continue` is a keyword
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=_HEADINGS[name])
        else:
            app.command(name, cls=GroupedFlags, rich_help_panel=_HEADINGS[name])(command)
    return app


def dispatch(arguments: Sequence[str] | None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    as_json = "--json" in (words[: words.index("--")] if "--" in words else words)
    # While the shell asks for completions, the command line is in a variable.
    typed = (os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS") or "").split()[1:]
    try:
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
