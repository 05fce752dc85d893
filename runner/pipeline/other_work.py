"""What the guest's git directory holds beyond the result: other branches, stashes, and commits that were refused."""

import os
from collections.abc import Sequence
from pathlib import Path

from runner.files import private_folder, remove_tree, replacing
from runner.guest_tree import GuestTree
from runner.pipeline.context import Run
from runner.text import some_of, storable
from runner.workspace import guest_git, result
from runner.workspace.fsck import refused_among
from runner.workspace.git import GitError
from runner.workspace.guest_history import History
from runner.workspace.snapshot import changes

_BUNDLE = "guest-refs.bundle"


def keep(run: Run, history: History, commit: str) -> dict[str, str]:
    """Return the paths to flag as not saved, each with the reason. Nothing is kept if any of it holds the login."""
    ledger = run.ledger
    remove_tree(_autostashes(run))
    others = result.unmerged_refs(run.workspace, history, commit, run.start)
    if leak := _leak(run, history, others):
        ledger.bundle_leak = leak
        return {}
    refused = history.refused | dict.fromkeys(_bundle(run, others), "git cannot put them in a bundle")
    ledger.keep_guest_git = ledger.keep_guest_git or bool(refused)
    flags = _write_autostashes(run, others)
    if not ledger.keep_guest_git:
        return flags
    if guest_git.holds_secret(run.workspace, run.secrets):
        ledger.bundle_leak = "the guest's commits that could not be saved, which stay in quarantine"
        return flags
    for reason in dict.fromkeys(refused.values()):
        names = [name for name, why in refused.items() if why == reason]
        run.warn(f"commits of the guest's {some_of(names)} are only in kept_dir, since {reason}; its files are saved")
    return flags | {".git": "some of the guest's commits are not in the result: see guest-git in kept_dir"}


def keep_guest_git(run: Run) -> None:
    """Move to `kept_dir` what `keep` has chosen. The directory's config and hooks are of no use, and unsafe."""
    private = GuestTree(run.paths.private, unlock=True)
    guest = run.workspace.guest_git_files
    if run.ledger.keep_guest_git and private.is_folder(guest.root.name):
        for name in ("config", "config.worktree", "hooks", "commondir", "modules"):
            guest.remove(name)
        private.move(guest.root.name, _kept(run), "guest-git")
    if _autostashes(run).is_dir():
        private.move(_autostashes(run).name, _kept(run), "autostash")


def _kept(run: Run) -> GuestTree:
    private_folder(run.paths.kept.parent)
    return GuestTree(private_folder(run.paths.kept))


def _autostashes(run: Run) -> Path:
    return run.paths.private / "autostash"


def _leak(run: Run, history: History, others: dict[str, str]) -> str | None:
    for name in history.names:
        if run.secrets.found_in(os.fsencode(name)):
            return f"the name of the guest's ref {run.secrets.safe_name(name)}, which stays in quarantine"
    if result.holds_secret(run.workspace, list(others.values()), run.start, run.secrets):
        return "the guest's other branches or stashes, which stay in quarantine"
    return None


def _bundle(run: Run, others: dict[str, str]) -> list[str]:
    """Return the refs that the bundle lacks."""
    path = run.paths.evidence / _BUNDLE

    def write(names: Sequence[str]) -> bool:
        try:
            with replacing(path) as bundle:
                result.write_bundle(run.workspace, names, run.start, bundle.write)
        except GitError:
            return False
        return True

    refused = refused_among(list(others), write)
    accepted = [name for name in others if name not in refused]
    if not accepted or (refused and not write(accepted)):
        return list(others)
    held = set(result.bundled_refs(run.workspace, path))
    bundled = [name for name in others if name in held]
    run.record.bundled_refs = [storable(name) for name in bundled]
    run.warn(f"the guest's other branches and stashes are in {_BUNDLE}: {some_of(bundled)}")
    return [name for name in others if name not in held]


def _write_autostashes(run: Run, others: dict[str, str]) -> dict[str, str]:
    """The guest never chose to put these edits away, and may well believe that they are in its files."""
    flags: dict[str, str] = {}
    stashes = (stash for name, stash in others.items() if name.startswith(guest_git.AUTOSTASHES))
    for number, stash in enumerate(stashes):
        name = f"{number}.patch"
        with replacing(private_folder(_autostashes(run)) / name) as patch:
            result.write_patch(run.workspace, f"{stash}^", stash, patch.write)
        reason = f"a stopped rebase or merge holds edits to it: see autostash/{name} in kept_dir"
        flags |= dict.fromkeys(changes(run.workspace.staging, f"{stash}^", stash), reason)
    return flags
