"""Checking the merged tree in a sandbox, before the checkout takes it."""

import shlex
from typing import Any

from runner.config.layers import REPOSITORY_FILE, Layers
from runner.errors import UsageError
from runner.features.apply.checkout import Checkout
from runner.lifecycle.api import execute_plan
from runner.lifecycle.plan import Request
from runner.lifecycle.preflight import Preflight
from runner.models import RunRecord
from runner.progress import Listener
from runner.store.home import Home
from runner.store.records import Document


def settings_for(record: Document, checkout: Checkout, typed: dict[str, Any]) -> dict[str, Any]:
    """The run's own checks and set-up. Those that it lacks come from the config, like every other setting."""
    flags: dict[str, Any] = {}
    if record["checks"]:
        flags["verify"] = _commands(record["checks"], record.get("verify_folder"))
    elif not Layers.read(checkout.root, {}, checkout.root).settle(trusted=False).verify:
        message = f"--verify has nothing to run: run {record['id']} ran no check, and {REPOSITORY_FILE} names none"
        raise UsageError("no_checks", message, f"set `verify` in {REPOSITORY_FILE}, as `runner init` does")
    # The record lists the set-up once for each sandbox, and a reused environment may have spared some of them it.
    rounds: dict[str, list[Document]] = {}
    for ran in record["setup"]:
        rounds.setdefault(ran["log"].rpartition("-")[0], []).append(ran)
    if whole := [commands for commands in rounds.values() if all(ran["passed"] for ran in commands)]:
        flags["setup"] = _commands(whole[0], record.get("setup_folder"))
    if hosts := record["network"]["setup_allowed"]:
        flags["setup_allow_host"] = hosts
    if record["sandboxes"]:
        flags["backend"] = record["sandboxes"][0]["backend"]
    return flags | typed


def recheck(
    home: Home,
    checkout: Checkout,
    merged: str,
    task: str,
    flags: dict[str, Any],
    trusted: bool,
    listener: Listener | None,
) -> RunRecord:
    request = Request(task, checkout.root, flags, base=merged, trusted=trusted, check_only=True)
    return execute_plan(home, Preflight(request, home).plan(), listener)


def _commands(ran: list[Document], folder: str | None) -> list[str]:
    """As they are typed at the root, since set-up and checks may have run in two different folders."""
    prefix = "" if folder in (None, ".") else f"cd {shlex.quote(f'./{folder}')} || exit; "
    return [prefix + entry["command"] for entry in ran]
