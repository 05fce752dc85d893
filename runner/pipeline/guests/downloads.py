"""The package managers' download caches, which make a repeated set-up quick."""

import time
from contextlib import ExitStack
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.store.cache_entries import CacheEntries, key_of
from runner.workspace.setup_cache.downloads import take_downloads


def may_read_cache(context: Context) -> bool:
    # An untrusted run must not write what trusted ones read, nor read what their variables and files left there.
    settings = context.settings
    return bool(
        settings.setup and settings.reuse_setup and context.plan.trusted and context.plan.source.kind == "worktree"
    )


def may_write_cache(context: Context) -> bool:
    return may_read_cache(context) and context.plan.may_write_cache


def cache_entries(context: Context, kind: str, held: ExitStack | None = None) -> CacheEntries:
    return CacheEntries(context.paths.home.cache / kind, key_of(context.plan.source.git_dir), held or context.held)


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
