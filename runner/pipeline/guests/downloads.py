"""The package managers' download caches, which make a repeated set-up quick."""

import hashlib
import os
import time
from contextlib import ExitStack
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.store.cache_entries import CacheEntries
from runner.workspace.downloads import take_downloads


def may_read_cache(context: Context) -> bool:
    # An untrusted run must not write what trusted ones read, nor read what their variables and files left there.
    settings = context.settings
    return bool(
        settings.setup and settings.reuse_setup and context.plan.trusted and context.plan.source.kind == "worktree"
    )


def may_write_cache(context: Context) -> bool:
    """Whether the run starts from the user's own commit, and not from an agent's result."""
    if not may_read_cache(context) or context.plan.kind == "check" or context.plan.parent:
        return False
    return context.plan.kind == "prepare" or not _starts_from_unmerged_result(context)


def _starts_from_unmerged_result(context: Context) -> bool:
    """As with a `--base` that names another run's branch."""
    source = context.plan.source
    listing = ("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes", "refs/tags")

    def are_run_branches(how: str) -> list[bool]:
        names = context.workspace.git.text(*listing, f"--{how}={source.base_commit}").split()
        return [name.startswith(f"refs/heads/{source.branch_prefix}") for name in names]

    return any(are_run_branches("points-at")) and all(are_run_branches("contains"))


def cache_entries(context: Context, kind: str, held: ExitStack | None = None) -> CacheEntries:
    repository = hashlib.sha256(os.fsencode(str(context.plan.source.git_dir))).hexdigest()[:12]
    return CacheEntries(context.paths.home.cache / kind, repository, held or context.held)


def newest(context: Context, held: ExitStack) -> Path | None:
    """A folder that is laid out as a home, and holds only downloads. It must not be changed."""
    if not may_read_cache(context):
        return None
    entries = cache_entries(context, "downloads", held)
    return next((entry for entry in reversed(entries.named()) if entries.hold(entry)), None)


def save(context: Context, home: Path, *, share: bool) -> None:
    """After the set-up of the run's start. Other runs may be using the older entries, so a new one is added."""
    if not may_write_cache(context):
        return
    draft = private_folder(context.paths.private / "downloads")
    if take_downloads(GuestTree(home, unlock=True), GuestTree(draft), share=share):
        entries = cache_entries(context, "downloads")
        entries.publish(draft, f"{time.time_ns():020}")
        for older in entries.named()[:-1]:
            entries.remove_if_unused(older, context.paths.private / "evicted")
