"""Phase: saving the guest's work. Nothing reaches the user's repository before it has been searched for the login."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from runner.guest_tree import Entry, GuestTree
from runner.meanwhile import meanwhile
from runner.models import MountRecord, RunRecord
from runner.pipeline.context import Context
from runner.pipeline.phases import evidence
from runner.pipeline.phases.save import other_work
from runner.pipeline.phases.save.describe import Description, describe
from runner.pipeline.phases.workspace import Checkout
from runner.workspace.guest import overlays
from runner.workspace.guest.guest_history import History, take_history
from runner.workspace.guest.secret_scan import files_with_secrets, scrub
from runner.workspace.private_git import remove_torn_objects
from runner.workspace.saving import result
from runner.workspace.saving.branch import adopt_branch, deliver, point_branch
from runner.workspace.saving.snapshot import Change, changes


@dataclass(frozen=True)
class BuiltResult:
    """A commit in the staging repository that is known to hold no login."""

    commit: str
    description: Description
    other_work: other_work.OtherWork
    all_entries: list[Entry] | None
    """Every entry of the guest's tree, if saving has seen them all."""


@dataclass(frozen=True)
class Quarantined:
    leak: str
    """Where the login is."""


def build(
    context: Context,
    checkout: Checkout,
    message: str,
    *,
    squash: bool,
    keep_guest_git: bool,
    mounts: Sequence[MountRecord],
) -> BuiltResult | Quarantined:
    """``squash`` leaves out the guest's own commits. ``mounts`` are those of its sandbox."""
    workspace = context.workspace
    remove_torn_objects(workspace.staging_dir)
    overlays.merge_into_worktree(workspace.tree, checkout.overlays)
    files_only = workspace.in_place or squash
    history = History(checkout.start) if files_only else take_history(workspace, checkout.start, checkout.branch)
    sources = {mount.target: mount.source for mount in mounts}
    built = result.build_result(
        workspace,
        base=checkout.start,
        head=history.head,
        after_setup=checkout.after_setup,
        submodules=checkout.submodules,
        overlays=[
            overlays.Overlay(folder, Path(sources[f"{checkout.path_in_guest}/{folder}"]), scratch)
            for folder, scratch in checkout.overlays.items()
        ],
        message=message,
    )
    search = partial(result.holds_secret, workspace, [built.commit], checkout.start, context.secrets)
    with meanwhile(search) as holds_login:
        changed = changes(workspace.staging, checkout.base, built.commit)
        if leak := _leak_in_names(context, built, changed):
            return Quarantined(leak)
        if holds_login():
            return Quarantined("the agent's work")
    # Where `recover --redact` has asked for the squash, the guest's git may still hold the login.
    keep_guest_git = keep_guest_git or (built.needs_guest_git and not squash)
    others = other_work.keep(context, history, built.commit, checkout.start, keep_guest_git=keep_guest_git)
    if checkout.conflicts:
        built = replace(built, commit=_in_place_of_start(context, checkout.start, built.commit, message))
    description = describe(context, checkout, built, changed, others.flags, set(sources))
    return BuiltResult(built.commit, description, others, built.snapshot.all_entries)


def find_branch(context: Context, checkout: Checkout, name: str, commit: str) -> str | None:
    """The branch that an interrupted try had already made for ``commit``."""
    return adopt_branch(context.workspace, name, commit, checkout.start, trusted=context.plan.trusted)


def make_branch(context: Context, checkout: Checkout, name: str, commit: str, previous: str | None) -> str:
    """The branch that has ``commit`` now. ``previous`` is what an earlier attempt put on it."""
    deliver(context.workspace, commit, checkout.start)
    return point_branch(context.workspace, name, commit, previous, trusted=context.plan.trusted)


def exposed_since(context: Context, record: RunRecord, login_crossed_at: float | None) -> float | None:
    """When a guest first had a credential. Set-up has its secrets from the start, whatever the login mode."""
    return record.created_at.timestamp() if context.plan.setup_secrets.values else login_crossed_at


def leak_outside_commits(context: Context, exposed_since: float, built: BuiltResult | None) -> str | None:
    """``built`` is the result, if this process has built it."""
    all_entries = built.all_entries if built else None
    leaks = files_with_secrets(context.workspace.files, exposed_since, context.secrets, all_entries=all_entries)
    if found := next(leaks, None):
        return f"{context.secrets.safe_name(found.path)}, a file that is in no commit"
    return evidence.log_with_secret(context)


def take_login_out(context: Context, scratch_folders: Iterable[Path], exposed_since: float) -> None:
    """Of the guest's files, and of what it wrote in overlays, from which saving would bring it back."""
    uppers = (GuestTree(scratch / "upper", unlock=True) for scratch in scratch_folders)
    for files in (context.workspace.files, *uppers):
        scrub(files, exposed_since, context.secrets.login_only())


def _in_place_of_start(context: Context, start: str, commit: str, message: str) -> str:
    """So that the commit with the conflict markers is in no branch's history."""
    git = context.workspace.staging
    return context.workspace.commit(git, f"{commit}^{{tree}}", git.text("rev-parse", f"{start}^@").split(), message)


def _leak_in_names(context: Context, built: result.Built, changed: dict[str, Change]) -> str | None:
    """Those that are to be set aside enter the journal, so they cannot wait for a later search."""
    secrets = context.secrets
    written = [path for path, change in changed.items() if change.status != "D"]
    for path in (*written, *built.snapshot.unsaved, *built.snapshot.dot_gits):
        if secrets.found_in(os.fsencode(path)):
            return f"the path {secrets.safe_name(path)} of the agent's work"
    return None
