"""Checking the merged tree in a sandbox, before the checkout takes it."""

import shlex
from pathlib import Path
from typing import Any

from runner.config.settings import keys_for
from runner.errors import UsageError
from runner.models import RunRecord
from runner.preflight import planner
from runner.preflight.request import Request, SavedFlags
from runner.process import Cancellation
from runner.progress import Listener
from runner.runs.supervisor import execute_plan
from runner.store.home import Home


def request_for(
    home: Home, record: RunRecord, root: Path, merged: str, flags: dict[str, Any], trusted: bool
) -> Request:
    """What was typed for the run holds again, unless ``flags`` replace it. Config files are read anew."""
    saved = SavedFlags.read(home.run(record.id).evidence)
    again = saved.again(flags, trusted=record.trusted or trusted)
    carried = {key: value for key, value in again.items() if key in keys_for("apply") and key not in flags}
    # The run's own checks are the ones to pass, whatever runner.toml says by now.
    if record.verify_commands:
        carried["verify"] = record.verify_commands
    for key, folder in {"setup": record.setup_folder, "verify": record.verify_folder}.items():
        if key in carried and folder != ".":  # the two can differ, so both are given from the root
            carried[key] = [_run_in(folder, command) for command in carried[key]]
    if "services" in carried and saved.subfolder != ".":
        carried["services"] = [_started_in(saved.subfolder, service) for service in carried["services"]]
    return Request(
        f"Check run {record.id} after a merge",
        root,
        carried | flags,
        base=merged,
        trusted=trusted,
        trusted_config=saved.trusted_config,
        # The merge is on no branch, so nothing else would show that a stranger had a hand in it.
        untrusted=not (record.trusted or trusted),
        kind="check",
        judges_tests=False,
        becomes_last=False,  # `last` goes on naming the run that is being applied
    )


def _run_in(folder: str, command: str) -> str:
    return f"cd {shlex.quote(f'./{folder}')} || exit; {command}"


def _started_in(folder: str, service: dict[str, Any]) -> dict[str, Any]:
    return service | {key: _run_in(folder, service[key]) for key in ("command", "ready") if service.get(key)}


def run_checks(home: Home, request: Request, listener: Listener | None, cancellation: Cancellation) -> RunRecord:
    try:
        plan = planner.plan(request, home)
    except UsageError as error:
        if error.code != "no_checks":
            raise
        message = "--verify has nothing to run: the run had no checks, and no config file names one"
        raise UsageError(error.code, message, "set `verify` in runner.toml, as `runner init` does") from None
    return execute_plan(home, plan, listener, cancellation)
