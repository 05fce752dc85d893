"""`runner auth`."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from runner.agents import registry
from runner.agents.protocol import Login
from runner.cli import options
from runner.cli.here import run_named
from runner.cli.output import AsJson, RunId, say, say_json, say_rows
from runner.config.agents import DEFAULT_AGENT
from runner.config.layers import Layers
from runner.credentials import refresh as refreshing
from runner.credentials.account_lock import AccountLock
from runner.errors import Refusal, RunnerError, UsageError
from runner.preflight.project import Project
from runner.runs import reconcile as reconciling
from runner.store.home import Home
from runner.store.locks import LockRequest
from runner.units import format_duration

auth = typer.Typer(
    help="Look at your Codex login, refresh it, or decide on a copy that changed.", rich_markup_mode=None
)


@auth.command()
def status(as_json: AsJson = False) -> None:
    """Show the Codex login's account, expiry and lock, and no token."""
    if (agent := _configured_agent()) != DEFAULT_AGENT:
        say(f"note: this is about Codex's login, which your agent ({agent}) does not use; try: runner doctor", err=True)
    _show_status(Home.current(), as_json=as_json)


@auth.command()
def reconcile(
    run: RunId,
    adopt: Annotated[bool, typer.Option("--adopt", help="Replace your login with the guest's newer one.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Drop the guest's copy.")] = False,
    as_json: AsJson = False,
) -> None:
    """Keep or drop a login that changed in a sandbox."""
    if adopt == discard:
        raise UsageError(
            "bad_option", "reconcile takes one of --adopt and --discard", "--adopt keeps a refreshed login"
        )
    done = reconciling.reconcile(run_named(run), adopt=adopt)
    if adopt:
        kept = f"; the old one is kept as {done.backup}" if done.backup else ""
        say(f" your login is now the guest's{kept}", lead="adopted:", err=as_json)
    else:
        sign_in = registry.load(done.record.agent).credentials.sign_in_command
        advice = f"if it was refreshed there, yours is spent, and you need a new login: {sign_in}"
        say(f" the guest's copy is gone; {advice}", lead="discarded:", err=as_json)
    if as_json:
        say_json(done.record.model_dump(mode="json"))
    else:
        say_rows(("next", command) for command in done.record.next)


@auth.command()
@options.with_settings("auth refresh")
def refresh(flags: options.Flags, as_json: AsJson = False) -> int:
    """Have your own Codex refresh the login, under the lock."""
    # No repository has a say in which program is handed the real login.
    home = Home.current()
    settings = Layers.read(None, flags, Path.cwd(), home.config_file).merge(trusted=False, agent=DEFAULT_AGENT)
    refreshing.refresh(
        home,
        registry.load(),
        settings.codex,
        wait_s=settings.lock_wait,
        on_wait=lambda reason: say(f"waiting: {reason}", err=True),
    )
    say(" the file holds a new token", lead="refreshed:", colour="green", err=as_json)
    _show_status(home, as_json=as_json)
    return 0


def _configured_agent() -> str:
    """For a note, which no broken config may keep from the status."""
    try:
        return Project.at(Path.cwd()).layers(Home.current()).agent(trusted=True)
    except (RunnerError, OSError):
        return DEFAULT_AGENT


def _show_status(home: Home, *, as_json: bool) -> None:
    credentials = registry.load().credentials
    path = credentials.host_file()
    unreconciled = reconciling.unreconciled_runs(home)
    login: Login | None = None
    try:
        login = credentials.read(path)
    except Refusal as refusal:
        if not unreconciled:
            raise
        say(f"warning: {refusal}", err=True)
    requests = AccountLock(home, login.account).requests() if login else []
    expiry = login.expires_at if login else None
    document = {
        "file": str(path),
        "kind": login and login.kind,
        "lineage": login and login.account,
        "expires_at": None if expiry is None else datetime.fromtimestamp(expiry, UTC).isoformat(),
        "owner": next((_as_json(request) for request in requests if request.owner), None),
        "waiters": [_as_json(request) for request in requests if not request.owner],
        "unreconciled": unreconciled,
    }
    if as_json:
        say_json(document)
        return
    rows = [("login", f"{document['kind'] or 'none'}, in {path}"), ("account", str(document["lineage"] or "none"))]
    if expiry is not None:
        left = expiry - time.time()
        rows.append(
            ("token", f"expires in {format_duration(left)}" if left > 0 else "has expired: runner auth refresh")
        )
    owners = [request.describe() + ("" if request.is_alive() else ", stopped") for request in requests if request.owner]
    rows += [("owner", owner) for owner in owners or ["nobody"]]
    rows += [("waiting", request.describe()) for request in requests if not request.owner]
    rows += [("changed", f"in run {run_id}: runner auth reconcile {run_id} --adopt") for run_id in unreconciled]
    say_rows(rows)


def _as_json(request: LockRequest) -> dict[str, Any]:
    since = datetime.fromtimestamp(request.since, UTC).isoformat()
    return {"id": request.name, "pid": request.pid, "since": since, "repo": request.repo, "alive": request.is_alive()}
