"""The package managers' download caches, which make a repeated set-up quick."""

import hashlib
import os
import re
import time
from contextlib import ExitStack
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.store.cache_entries import CacheEntries
from runner.workspace.git import Git
from runner.workspace.setup_cache.downloads import take_downloads
from runner.workspace.source import Source

_RESULT_ENTRY = re.compile(r"runner: (untrusted )?result of ")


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
    return _is_users_own(context.workspace.git, context.plan.source)


def _is_users_own(git: Git, source: Source) -> bool:
    """Whether a branch has the base that is neither a run's, nor a pushed copy of one."""
    listing = ("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
    holders: list[str] = []
    for how in ("points-at", "contains"):  # the first is quick in any repository, and most often enough
        holders = git.text(*listing, f"--{how}={source.base_commit}").split()
        if not all(_is_run_branch(git, source, ref) for ref in holders):
            return True
    if holders or not source.root:
        return False
    # Their own work on a detached HEAD.
    return Git(source.root).with_user_config().attempt("rev-parse", "HEAD") == source.base_commit


def _is_run_branch(git: Git, source: Source, ref: str) -> bool:
    name = re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref)
    if name.startswith(source.branch_prefix):
        return True
    # With --branch it can have any name.
    options = ("--walk-reflogs", "--no-show-signature", "--format=%gs")
    reflog = git.attempt("log", *options, f"refs/heads/{name}", "--") or ""
    return any(map(_RESULT_ENTRY.match, reflog.split("\n")))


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
