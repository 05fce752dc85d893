"""`runner ls` and `runner show`."""

import shutil
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.output import AsJson, RunId, say, say_json, say_table
from runner.cli.summary import report
from runner.errors import RunnerError
from runner.outcomes import State
from runner.runs.listing import belongs_to
from runner.store.home import Home
from runner.store.records import Document, last_activity, read_all, read_record
from runner.text import counted, one_line
from runner.units import format_duration


def ls(
    everywhere: Annotated[bool, typer.Option("--all", help="List the runs of every repository.")] = False,
    as_json: AsJson = False,
) -> None:
    """List this repository's runs, newest first."""
    home = Home.current()
    records = []
    for found in read_all(home):
        if isinstance(found, RunnerError):
            say(f"warning: {found}", err=True)
        else:
            records.append(found)
    shown = records if everywhere else list(filter(belongs_to(Path.cwd()), records))
    shown.sort(key=lambda record: str(record["created_at"]), reverse=True)
    if as_json:
        say_json(shown)
        return
    if shown:
        room = max(shutil.get_terminal_size().columns - 93, 30)
        header = ["ID", "STATE", "PHASE/OUTCOME", "PROOF", "AGE", "ACTIVE", "TASK"]
        say_table(header, [[*_row(home, record), one_line(record["task"], room)] for record in shown])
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


def _row(home: Home, record: Document) -> list[str]:
    finished = record.get("finished_at")
    active = datetime.fromisoformat(finished).timestamp() if finished else last_activity(home.run(record["id"]))
    age = time.time() - datetime.fromisoformat(record["created_at"]).timestamp()
    return [
        record["id"],
        record["state"],
        record["outcome"] or record["phase"] or "",
        record.get("proof", {}).get("level", "none") if record["outcome"] else "",
        format_duration(max(int(age), 0)),
        f"{format_duration(max(int(time.time() - active), 0))} ago" if active else "",
    ]
