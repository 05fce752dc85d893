"""When a run may leave files in the cache, and the checkout that it leaves for the next run.

Writing a large tree takes seconds, so one run does it for another, while its own agent works.
"""

import contextlib
import hashlib
import json
import shutil

from runner.files import remove_tree
from runner.pipeline.context import Context
from runner.pipeline.guests.downloads import cache_entries
from runner.preflight.own_commit import is_users_own
from runner.store.cache_entries import key_of
from runner.store.liveness import HeldLock
from runner.units import GIB
from runner.workspace.worktree.spare_checkout import SpareCheckout, can_have_spares

_ROOM_TO_SPARE = 10 * GIB
# In the run's private folder, where a kill leaves them to recovery.
_TAKEN = "spare-taken"
_EVICTED = "spare-evicted"


def take_checkout(context: Context) -> SpareCheckout | None:
    """The run's own from now on."""
    if not (_uses_cache(context) and can_have_spares(context.plan.source)):
        return None
    entries = cache_entries(context, "checkouts")
    taken = context.paths.private / _TAKEN
    is_taken = any(entries.take(entry, taken) for entry in entries.named(_checkout_key(context)))
    return SpareCheckout(taken) if is_taken else None


def leave_checkout(context: Context) -> None:
    """Like all that is stored, it is of the user's own commit, and never of an agent's result."""
    plan = context.plan
    commit = plan.parent.base_commit if plan.parent else plan.source.base_commit
    if not (commit and may_leave_files(context)):
        return
    key = _checkout_key(context)
    with contextlib.ExitStack() as held:
        entries = cache_entries(context, "checkouts", held)
        if not _become_only_writer(context, held) or entries.named(key) or not is_users_own(plan.source, commit):
            return
        draft = SpareCheckout(context.paths.private / "spare-next")
        draft.write(context.workspace, commit)
        entry = entries.publish(draft.folder, f"{key}-{context.id}")
        for other in set(entries.named()) - {entry}:
            entries.remove_if_unused(other, context.paths.private / _EVICTED)


def remove_unused_checkout(context: Context) -> None:
    """One that was taken is still whole if it could not serve."""
    remove_tree(context.paths.private / _TAKEN)


def may_leave_files(context: Context) -> bool:
    return _uses_cache(context) and has_room(context)


def has_room(context: Context) -> bool:
    return shutil.disk_usage(context.paths.private).free > _ROOM_TO_SPARE


def _become_only_writer(context: Context, held: contextlib.ExitStack) -> bool:
    """Or each candidate, and each run of a batch, would write a tree of which only one is kept."""
    path = context.paths.home.locks / "spare-checkouts" / f"{key_of(context.workspace.git_dir)}.lock"
    if lock := HeldLock.take_file(path, 0):
        held.callback(lock.release)
    return bool(lock)


def _uses_cache(context: Context) -> bool:
    plan = context.plan
    return plan.kind == "task" and plan.trusted and plan.source.kind == "worktree"


def _checkout_key(context: Context) -> str:
    """A checkout serves no environment that is newer than itself, or `make` would take old output for fresh."""
    source = context.plan.source
    environments = [entry.name for entry in cache_entries(context, "environments").named()]
    recipe = [source.object_format, source.sparse_patterns, source.sparse_cone, environments]
    return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]
