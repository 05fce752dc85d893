"""`runner exec` and `runner executions`. Mind what is imported here: most snippets end sooner than a package loads."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from runner.cli.options import Flags, option, with_flags
from runner.cli.output import AsJson, is_terminal, say, say_json, say_rows, say_table, write
from runner.errors import UsageError
from runner.snippets.settings import SnippetOptions
from runner.text import counted, one_line, printable


@with_flags(SnippetOptions, SnippetOptions.model_fields)
def exec_(
    flags: Flags,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The code; - is standard input.", show_default=False)],
    lang: Annotated[
        str | None,
        option(metavar="NAME", help="python, javascript, typescript or shell. Default: from the file's name."),
    ] = None,
    task_id: Annotated[str | None, option(metavar="TEXT", help="An id of your own to log it under.")] = None,
    as_json: AsJson = False,
) -> int:
    """Run one snippet in a fresh sandbox, with no login and no network.

    \b
    Example:
      echo 'print(6 * 7)' | runner exec - --lang python --timeout 5s
    """
    from runner.process import Cancellation, cancelled_by_signals
    from runner.snippets import languages
    from runner.snippets.run import execute

    language = languages.of_file(file) if lang is None else languages.named(lang)
    code = _read_code(file)
    with cancelled_by_signals(cancellation := Cancellation()):
        execution = execute(code, language.name, task_id=task_id, filename=file, cancellation=cancellation, **flags)
    result = execution.as_json()
    if as_json:
        say_json(result)
    else:
        # A pipe gets the output as it is, since it may be data.
        write(printable(execution.stdout) if is_terminal(sys.stdout) else execution.stdout, sys.stdout)
        write(printable(execution.stderr), sys.stderr)
        for label, text in _remarks(result):
            say(f" {text}", lead=f"{label}:", colour="yellow", err=True)
        if execution.files:
            say(
                f" {counted(len(execution.files), 'file')} in {flags['out']}",
                lead="collected:",
                colour="cyan",
                err=True,
            )
        if execution.reason:
            say(f" {execution.reason} ({execution.execution_id})", lead=f"{execution.status}:", colour="red", err=True)
    return 128 + cancellation.signal_number if cancellation.signal_number else execution.command_exit_code()


def executions(
    execution: Annotated[
        str | None, typer.Argument(metavar="ID", help="Show this one, with its code.", show_default=False)
    ] = None,
    task_id: Annotated[str | None, option(metavar="TEXT", help="List only those of this task.")] = None,
    as_json: AsJson = False,
) -> None:
    """Look up the snippets that `runner exec` has logged."""
    from runner.snippets import log
    from runner.store.home import Home

    if execution is None:
        records = log.executions(task_id)
        if as_json:
            say_json(records)
        elif records:
            say_table(["ID", "LOGGED (UTC)", "STATUS", "TASK", "CODE"], list(map(_row, records)))
        else:
            say("No snippets are logged." if task_id is None else f"No snippets are logged for {one_line(task_id)}.")
        return
    if task_id is not None:
        raise UsageError("bad_option", "an ID and --task-id exclude each other", "give one of them")
    entry = log.find(Home.current(), execution)
    if not (record := entry.read()):
        raise UsageError("no_such_execution", f"nothing can be read of {entry.id}", f"look in {entry.journal}")
    if as_json:
        say_json(record)
        return
    say(f" {record['status']}", lead=f"{entry.id}:")
    keys = ("reason", "timestamp", "task_id", "language", "backend", "exit_code", "code", "stdout", "stderr")
    say_rows((key, str(record[key]).rstrip("\n")) for key in keys if record[key] not in (None, ""))
    say_rows(_remarks(record))


def _read_code(file: str) -> str:
    from runner.files import decode_as_saved, read_named
    from runner.snippets.run import CODE_LIMIT, too_long

    most = 2 * CODE_LIMIT + 4  # UTF-16 takes two bytes where UTF-8 takes one
    data = read_named(file, most, "bad_code")
    if len(data) == most:
        raise too_long()
    return decode_as_saved(data, "standard input" if file == "-" else file)


def _remarks(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for found in result["findings"]:
        yield "scan", f"line {found['line']}, {found['severity']}: {found['message']}"
    yield from (("warning", warning) for warning in result["warnings"])
    for host in result["blocked_hosts"]:
        yield "warning", f"{host} was blocked; to allow it: --allow-host {host}"
    if result["truncated"]:
        yield "warning", f"{' and '.join(result['truncated'])} cut at --max-output"
    if result["status"] == "success" and result["limit_hit"] not in (None, "output"):
        yield "warning", f"it ran into the {result['limit_hit']} limit"


def _row(record: dict[str, Any]) -> list[str]:
    when = record["timestamp"][:19].replace("T", " ")
    task = one_line(record["task_id"] or "", 30)
    return [record["execution_id"], when, record["status"], task, one_line(record["code"], 40)]
