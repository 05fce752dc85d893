"""`runner ls` and `runner show`."""

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.here import run_named
from runner.cli.output import AsJson, RunId, is_terminal, say, say_json, table
from runner.cli.summary import report
from runner.errors import RunnerError, UsageError
from runner.outcomes import Outcome, State
from runner.runs.listing import belongs_to
from runner.store.home import Home
from runner.store.records import Document, last_activity, read_all, read_record
from runner.store.taken import read_taken
from runner.text import counted, one_line
from runner.units import format_duration

_HEADER = ("ID", "STATE", "PHASE/OUTCOME", "PROOF", "FLAGS", "TAKEN", "AGE", "ACTIVE", "TITLE")
_NARROWEST_TITLE = 30
_REFRESH_S = 1
_TAKEN_WORDS = {"apply": "applied", "pr": "pr"}


@dataclass(frozen=True)
class _Listing:
    outcomes: list[Outcome]
    shown: list[Document]
    older: int
    elsewhere: int
    problems: list[RunnerError]


def ls(
    everywhere: Annotated[bool, typer.Option("--all", help="List the runs of every repository.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="List only the newest N.")] = None,
    outcome: Annotated[
        list[Outcome] | None, typer.Option(metavar="NAME", help="List only runs that ended so, such as verified.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the list up to date until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """List this repository's runs, newest first."""
    if watch and (as_json or not is_terminal(sys.stdout)):
        raise UsageError("bad_option", "--watch needs a terminal, and excludes --json", "leave it out")
    home = Home.current()
    is_here = (lambda record: True) if everywhere else belongs_to(Path.cwd())

    def listed() -> _Listing:
        return _list(home, is_here, outcome or [], limit)

    if watch:
        _watch(lambda: _lines(home, listed()))
        return
    listing = listed()
    for problem in listing.problems:
        say(f"warning: {problem}", err=True)
    if as_json:
        say_json([_with_taken(home, record) for record in listing.shown])
        return
    first, *lines = _lines(home, listing)
    say(lead=first)
    if lines:
        say("\n".join(lines))


def show(run: RunId, as_json: AsJson = False) -> None:
    """Show one run's verdict, and what to type next."""
    report(read_record(run_named(run)), as_json=as_json)


def _list(home: Home, is_here: Callable[[Document], bool], outcomes: list[Outcome], limit: int | None) -> _Listing:
    found = list(read_all(home))
    records = [it for it in found if isinstance(it, dict) and (not outcomes or it["outcome"] in outcomes)]
    here = sorted(filter(is_here, records), key=lambda record: str(record["created_at"]), reverse=True)
    shown = _with_groups_together(here)[:limit]
    problems = [it for it in found if isinstance(it, RunnerError)]
    return _Listing(outcomes, shown, len(here) - len(shown), len(records) - len(here), problems)


def _with_groups_together(records: list[Document]) -> list[Document]:
    """Each group stands where its newest member did, in the order of the candidates' numbers."""
    together: dict[str, list[Document]] = {}
    for record in records:
        together.setdefault((record.get("group") or record)["id"], []).append(record)
    return [record for members in together.values() for record in sorted(members, key=lambda it: str(it["id"]))]


def _with_taken(home: Home, record: Document) -> Document:
    return record | {"taken": list(map(asdict, read_taken(home.run(record["id"]))))}


def _lines(home: Home, listing: _Listing) -> list[str]:
    none = f"No run here ended as {' or '.join(listing.outcomes)}." if listing.outcomes else "No runs here yet."
    lines = _table(home, listing.shown) if listing.shown else [none]
    for record in listing.shown:
        if record["waiting_for"]:
            lines.append(f"{record['id']} waits: {one_line(record['waiting_for'], 400)}")
        elif record["state"] in (State.INTERRUPTED, State.PRESERVED):
            lines.append(f"{record['id']} needs you: {record['next'][0]}")
    if listing.older:
        lines.append(f"{counted(listing.older, 'older run')} beyond --limit")
    if listing.elsewhere:
        lines.append(f"{counted(listing.elsewhere, 'run')} elsewhere: runner ls --all")
    return lines


def _table(home: Home, records: list[Document]) -> list[str]:
    rows = [_row(home, record) for record in records]
    names = list(_HEADER)
    if any(record.get("group") for record in records):
        names.insert(1, "GROUP")
        for row, cell in zip(rows, _group_cells(home, records), strict=True):
            row.insert(1, cell)
    header, *_ = table(names, [[*row, ""] for row in rows])
    room = max(shutil.get_terminal_size().columns - header.index(_HEADER[-1]) - 1, _NARROWEST_TITLE)
    titles = (one_line(record.get("title") or record["task"], room) for record in records)
    return table(names, [[*row, title] for row, title in zip(rows, titles, strict=True)])


def _group_cells(home: Home, records: list[Document]) -> Iterator[str]:
    """Such as `k3f9 2/3 winner`. The end of a group's id is enough to name it."""
    from runner.models import Group
    from runner.runs.candidates.comparison import compare

    winners: dict[str, str | None] = {}
    for record in records:
        if not record.get("group"):
            yield ""
            continue
        group = Group(**record["group"])
        if group.id not in winners:
            winners[group.id] = None
            with contextlib.suppress(RunnerError):
                winners[group.id] = compare(home, group).winner
        cell = f"{group.id.rpartition('-')[2]} {group.members.index(record['id']) + 1}/{len(group.members)}"
        yield f"{cell} winner" if winners[group.id] == record["id"] else cell


def _row(home: Home, record: Document) -> list[str]:
    paths = home.run(record["id"])
    finished = record.get("finished_at")
    active = datetime.fromisoformat(finished).timestamp() if finished else last_activity(paths)
    age = time.time() - datetime.fromisoformat(record["created_at"]).timestamp()
    flagged = {flag["path"] for flag in record.get("flagged_files", [])}
    commands = {taken.command for taken in read_taken(paths)}
    return [
        record["id"],
        record["state"],
        record["outcome"] or record["phase"] or "",
        record.get("proof", {}).get("level", "none") if record["outcome"] else "",
        str(len(flagged) or ""),
        ", ".join(word for command, word in _TAKEN_WORDS.items() if command in commands),
        format_duration(max(int(age), 0)),
        f"{format_duration(max(int(time.time() - active), 0))} ago" if active else "",
    ]


def _watch(lines: Callable[[], list[str]]) -> None:
    from rich.live import Live
    from rich.text import Text

    with contextlib.suppress(KeyboardInterrupt), Live(auto_refresh=False, screen=True) as live:
        while True:
            live.update(Text("\n".join(lines()), no_wrap=True, overflow="ellipsis"), refresh=True)
            time.sleep(_REFRESH_S)
