"""`runner ls` and `runner show`."""

import os
import shutil
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.output import AsJson, RunId, say, say_json, say_table
from runner.cli.summary import report
from runner.errors import RunnerError
from runner.outcomes import State
from runner.store.home import Home, RunPaths
from runner.store.records import Document, is_live, last_activity, read_all, read_record
from runner.text import counted, one_line, storable
from runner.units import format_duration
from runner.workspace.find_repo import find_without_git


def ls(
    everywhere: Annotated[bool, typer.Option("--all", help="List the runs of every repository.")] = False,
    as_json: AsJson = False,
) -> None:
    """List this repository's runs, newest first."""
    home, records = Home.current(), []
    for found in read_all(home):
        if isinstance(found, RunnerError):
            say(f"warning: {found}", err=True)
        else:
            records.append(found)
    shown = records if everywhere else list(filter(belongs_here(), records))
    shown.sort(key=lambda record: str(record["created_at"]), reverse=True)
    if as_json:
        say_json(shown)
        return
    if shown:
        rows, room = [_row(home, record) for record in shown], max(shutil.get_terminal_size().columns - 78, 30)
        header = ["ID", "STATE", "PHASE/OUTCOME", "AGE", "ACTIVE", "TASK"]
        say_table(header, [[*row, one_line(record["task"], room)] for row, record in zip(rows, shown, strict=True)])
    else:
        say("No runs here yet.")
    for record in shown:
        if record["waiting_for"]:
            say(f"{record['id']} waits: {one_line(record['waiting_for'], 400)}")
        elif record["state"] in (State.INTERRUPTED, State.PRESERVED):
            say(f"{record['id']} needs you: {record['next'][0]}")
    if len(records) > len(shown):
        say(f"{counted(len(records) - len(shown), 'run')} elsewhere: runner ls --all")


def show(run: RunId, as_json: AsJson = False) -> None:
    """Show one run's verdict, and what to type next."""
    report(read_record(Home.current().find(run)), as_json=as_json)


def belongs_here() -> Callable[[Document], bool]:
    """Whether a run is this repository's. Outside any repository, every run is."""
    found = find_without_git(Path.cwd())
    if not found:
        return lambda record: True
    root, git_dir = storable(f"{found[0]}/"), storable(str(found[1]))

    def is_here(record: Document) -> bool:
        if record.get("git_dir") == git_dir or f"{record.get('repo')}/".startswith(root):
            return True
        return not os.path.isdir(record.get("git_dir") or "/") and (found[1] / "worktrees" / record["id"]).is_dir()

    return is_here


def find_run(name: str) -> RunPaths:
    """For a command that needs the run's repository, which may have been moved to here."""
    from runner.runs.moved_repo import follow_move, new_place

    paths = Home.current().find(name)
    if new_place(read_record(paths), Path.cwd()) and not is_live(paths):
        from runner.runs.ownership import locked

        with locked(paths):
            follow_move(paths, Path.cwd())
    return paths


def _row(home: Home, record: Document) -> list[str]:
    finished = record.get("finished_at")
    active = datetime.fromisoformat(finished).timestamp() if finished else last_activity(home.run(record["id"]))
    age = time.time() - datetime.fromisoformat(record["created_at"]).timestamp()
    return [
        record["id"],
        record["state"],
        record["outcome"] or record["phase"] or "",
        format_duration(max(int(age), 0)),
        f"{format_duration(max(int(time.time() - active), 0))} ago" if active else "",
    ]
