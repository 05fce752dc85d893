"""Applying a result: refuse, merge elsewhere, check, and only then commit."""

import hashlib
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.errors import Refusal, RunnerError
from runner.features.apply.checkout import Checkout
from runner.features.apply.landing import land
from runner.features.apply.steps import squashed_message, starting_point, work_out
from runner.outcomes import Outcome, State
from runner.progress import Listener
from runner.store.claims import exclusively
from runner.store.home import Home
from runner.store.records import Document
from runner.text import counted, one_line, some_of, storable
from runner.workspace.git import git_version
from runner.workspace.snapshot import changes
from runner.workspace.stored_result import StoredResult, not_finished

_LOCK_WAIT_S = 1800


@dataclass(frozen=True)
class Wishes:
    squash: bool = False
    message: str | None = None
    verify: bool = False
    allow_failed: bool = False
    hooks: bool = True
    trusted: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    """For the sandbox of ``verify``."""
    interactive: bool = False


@dataclass
class Applied:
    id: str
    branch: str
    previous_commit: str
    commits: list[str] = field(default_factory=list)
    """Empty when the branch had the whole result already."""
    changed_files: list[str] = field(default_factory=list)
    check_run: str | None = None
    skipped_hooks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class NotApplied(RunnerError):
    def __init__(self, code: str, message: str, fix: str, details: dict[str, Any]) -> None:
        super().__init__(code, message, fix)
        self.details = details

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | self.details


def apply_result(
    home: Home, record: Document, cwd: Path, wishes: Wishes, listener: Listener, on_line: Callable[[str], None]
) -> Applied:
    """``listener`` follows the checks, and ``on_line`` gets what git and the user's hooks say."""
    result = _result_to_apply(record, wishes)
    repository = Checkout.for_run(record, cwd).repository
    name = hashlib.sha256(bytes(repository.git_dir)).hexdigest()[:16]
    with exclusively(home.locks / "checkouts" / f"{name}.lock", _LOCK_WAIT_S):
        checkout = Checkout.of(repository)  # as another apply may just have left it
        since = starting_point(home, repository.git, record, result, checkout.head)
        message = wishes.message or (squashed_message(record) if wishes.squash else None)
        steps = work_out(checkout, record, since, result.commit, message)
        if steps.conflicts:
            if record["base_is_snapshot"]:
                # The likely cause is then work that the snapshot has, and the branch does not have yet.
                checkout.check_room_for(changes(repository.git, since, result.commit))
            raise _conflict(checkout, steps.conflicts, since, result)
        applied = Applied(record["id"], storable(checkout.branch), checkout.head)
        if not steps.steps:
            return applied
        checkout.check_room_for(steps.touched)
        if wishes.verify:
            applied.check_run = _verify(home, record, checkout, steps.merged, wishes, listener)
            checkout.check_unmoved()
            checkout.check_room_for(steps.touched)
        landed = land(checkout, steps, hooks=wishes.hooks, interactive=wishes.interactive, on_line=on_line)
    applied.commits, applied.skipped_hooks = landed.commits, landed.skipped_hooks
    applied.changed_files = [storable(path) for path in steps.changed]
    applied.warnings = [*_reminders(record, wishes), *steps.warnings, *landed.warnings]
    return applied


def _result_to_apply(record: Document, wishes: Wishes) -> StoredResult:
    run_id, result = record["id"], StoredResult.of(record)
    if record["state"] != State.FINISHED:
        raise not_finished(record)
    if record["workspace"] == "directory":
        message = f"run {run_id} worked in place, so its edits are in {record['repo']} already"
        raise Refusal("nothing_to_apply", message, f"runner diff {run_id}")
    if record["workspace"] == "scratch":
        message = f"run {run_id} started from an empty folder, so it belongs to no repository"
        raise Refusal("wrong_repository", message, f"runner diff {run_id} --raw | git apply")
    if not record["changed_files"]:
        raise Refusal("nothing_to_apply", f"run {run_id} changed nothing", f"runner show {run_id}")
    if record["exit_code"] != 0 and not wishes.allow_failed:
        message = f"run {run_id} ended as {record['outcome']}: {one_line(record['reason'] or '', 300)}"
        raise Refusal("result_failed", message, f"to take it all the same: runner apply {run_id} --allow-failed")
    git_version()
    if not result.exists():
        fix = f"runner diff {run_id} --raw | git apply"
        raise Refusal("result_gone", f"{result.git_dir} no longer holds the result of run {run_id}", fix)
    return result


def _conflict(checkout: Checkout, paths: list[str], since: str, result: StoredResult) -> NotApplied:
    message = (
        f"the result conflicts with {checkout.branch} in {counted(len(paths), 'file')}: {some_of(paths, 50)}; "
        "the checkout is untouched"
    )
    by_hand = shlex.join(["git", "cherry-pick", f"{since[:12]}..{result.commit[:12]}"])
    fix = f"start the task again from here, or resolve it by hand: {by_hand}"
    return NotApplied("conflict", message, fix, {"files": [storable(path) for path in paths]})


def _verify(home: Home, record: Document, checkout: Checkout, merged: str, wishes: Wishes, listener: Listener) -> str:
    from runner.features.apply.recheck import recheck, request_for  # late: it brings in the whole lifecycle

    request = request_for(home, record, checkout.root, merged, wishes.settings, wishes.trusted)
    checked = recheck(home, request, listener)
    if checked.outcome is not Outcome.VERIFIED:
        message = f"on the merged tree, {checked.reason}; the checkout is untouched"
        error = NotApplied(str(checked.outcome), message, f"runner report {checked.id}", {"check_run": checked.id})
        error.exit_code = checked.exit_code or 1
        raise error
    return checked.id


def _reminders(record: Document, wishes: Wishes) -> list[str]:
    reminders = []
    if record["outcome"] != Outcome.VERIFIED and not wishes.verify:
        reminders.append(f"the run ended as {record['outcome']}, so no check vouches for this result")
    if not record["trusted"]:
        reminders.append("the run was untrusted, so a stranger's code may have steered this result")
    for kinds, words in (
        (("runs_on_host",), "these changed files can run on your machine"),
        (("not_saved", "submodule"), "work in these paths may be missing from the result"),
    ):
        if paths := [flag["path"] for flag in record["flagged_files"] if flag["kind"] in kinds]:
            reminders.append(f"{words}: {some_of(paths)}")
    return reminders
