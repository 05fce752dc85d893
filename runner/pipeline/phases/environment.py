"""Phase: finding a stored environment that fits, or building it once, in a sandbox of its own with no login.

Nothing on the host can tell what a set-up depended on. So an environment serves the one commit that it was built
from, unless the user has named its inputs.
"""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.files import private_folder
from runner.models import EnvironmentRecord
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests import downloads
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases import sandbox, setup
from runner.pipeline.phases.workspace import Checkout
from runner.pipeline.queueing import longest_wait_for_environment
from runner.preflight.setup_secrets import names_in
from runner.process import TICK_S
from runner.sandbox.protocol import GUEST_WORKSPACE
from runner.store.liveness import HeldLock
from runner.text import some_of, storable
from runner.workspace.guest.given_refs import refs_for_cache_key
from runner.workspace.lfs import LfsStore
from runner.workspace.saving.result import snapshot_of_sandbox
from runner.workspace.saving.snapshot import changes
from runner.workspace.setup_cache import environments
from runner.workspace.setup_cache.environments import Environment
from runner.workspace.setup_cache.setup_inputs import CommitFiles, unmatched
from runner.workspace.worktree.submodules import submodule_state

_FORMAT = 4
_KEPT_FOR_A_REPOSITORY = 4


@dataclass(frozen=True)
class _Wanted:
    """The environment that a commit needs."""

    files: CommitFiles
    globs: list[str]
    """The `setup_inputs`, if they are in force."""
    inputs: dict[str, str]
    key: str

    def as_record(self, *, reused: bool) -> EnvironmentRecord:
        return EnvironmentRecord(key=self.key, reused=reused, inputs=[storable(glob) for glob in self.globs])


@dataclass(frozen=True)
class Stored:
    environment: Environment
    record: EnvironmentRecord

    @property
    def can_serve_checks(self) -> bool:
        """Whether the checks of a result that leaves its inputs alone will start from it."""
        return self.environment.manifest.is_whole and bool(self.record.inputs)


def provide(context: Context, sandboxes: Sandboxes, checkout: Checkout, on_command: setup.OnCommand) -> Stored | None:
    """The environment for the commit that the run starts from. ``None`` where set-up must run in each sandbox."""
    if not downloads.may_read_cache(context):
        return None
    if context.plan.kind == "prepare" and not downloads.may_write_cache(context):
        reason = "the base is on no branch or tag of your own, and nothing is stored from an agent's result"
        raise Halt(Outcome.SETUP_FAILED, reason)
    if not _has_fixed_path(context):
        if context.plan.kind == "prepare":
            context.enter("setup")
            guest = sandbox.start_on_commit(context, sandboxes, checkout, checkout.start, "setup", None)
            setup.run_to_store(context, sandboxes, guest, on_command)
            downloads.save(context, guest.home, share=False)
        return None
    context.enter("environment")
    wanted = _wanted(context, checkout, checkout.start)
    if found := _find(context, wanted):
        return found
    if not downloads.may_write_cache(context):
        return None
    with _one_builder(context, wanted.key):
        return _find(context, wanted) or _build(context, sandboxes, checkout, wanted, on_command)


def for_checks(context: Context, checkout: Checkout, commit: str, *, gives_verdict: bool) -> Stored | None:
    """None is ever built from a result, so no agent can change what later runs get."""
    if not (downloads.may_read_cache(context) and _has_fixed_path(context)):
        return None
    wanted = _wanted(context, checkout, commit)
    if gives_verdict and not wanted.globs and not context.plan.warm:
        return None  # even on the same commit, set-up could find another branch name, mount or registry
    return _find(context, wanted, only_whole=True)


def _has_fixed_path(context: Context) -> bool:
    """Installed packages hold absolute paths, so they are of no use where the workspace's path varies."""
    return sandbox.path_in_guest(context, context.workspace.tree) == GUEST_WORKSPACE


def _wanted(context: Context, checkout: Checkout, commit: str) -> _Wanted:
    files = CommitFiles.of(context.workspace.staging, commit)
    globs = list(context.settings.setup_inputs)
    if missing := unmatched(globs, [*files.entries, *context.plan.source.included]):
        globs = []  # the file that was meant may change unseen
        if commit == checkout.start:
            context.warn(
                f"setup_inputs (--setup-input) is ignored, since no committed file matches {some_of(missing)}: "
                "set-up runs again for each commit until you correct that"
            )
    inputs = files.inputs(globs)
    # Through git, set-up can read the commit's id, its history, the branches and the tags.
    workspace = context.workspace
    depends_on = [globs, inputs] if globs else [commit, refs_for_cache_key(workspace), _shallow_commits(context)]
    digest = hashlib.sha256(json.dumps([_FORMAT, recipe(context, files), depends_on], sort_keys=True).encode())
    return _Wanted(files, globs, inputs, digest.hexdigest()[:16])


def recipe(context: Context, files: CommitFiles) -> dict[str, object]:
    """All that set-up is given, apart from the commit."""
    plan = context.plan
    source = plan.source
    lfs = LfsStore.of(source)
    return {
        "commands": context.settings.setup,
        "folder": plan.setup_folder,
        "hosts": sorted(context.settings.setup_allow_host),
        "variables": plan.variables,
        "secrets": names_in(context.settings),  # a new token opens the same registry
        "included": {
            name: hashlib.sha256((context.workspace.included / name).read_bytes()).hexdigest()
            for name in source.included
        },
        "mounts": {mount.target: str(mount.source) for mount in plan.mounts},
        "backend": plan.backend.backend,
        "toolchain": plan.backend.toolchain,
        "identity": source.identity,
        "sparse": source.sparse_patterns,
        "excludes": source.excludes,
        "fetched": [path for path in files.submodules if source.root and (source.root / path / ".git").exists()],
        "lfs_missing": lfs and lfs.missing_from(context.workspace.staging, files.commit),
    }


def _shallow_commits(context: Context) -> str:
    listing = context.workspace.git_dir / "shallow"
    return listing.read_text() if listing.exists() else ""


def _find(context: Context, wanted: _Wanted, *, only_whole: bool = False) -> Stored | None:
    entries = downloads.cache_entries(context, "environments")
    for folder in entries.named(f"{wanted.key}-"):
        found = Environment.read(folder)
        if found and (found.manifest.is_whole or not only_whole) and found.fits(wanted.files) and entries.hold(folder):
            return Stored(found, wanted.as_record(reused=True))
    return None


@contextlib.contextmanager
def _one_builder(context: Context, key: str) -> Iterator[None]:
    path = context.paths.home.locks / "environments" / f"{key}.lock"
    deadline = time.monotonic() + longest_wait_for_environment(context.plan)
    while not (lock := HeldLock.take_file(path, TICK_S)):
        context.waiting_for("another run is building this environment")
        if time.monotonic() > deadline:
            reason = f"another run is still building this environment; {context.agent.title} was not started"
            raise Halt(Outcome.LOCK_TIMEOUT, reason)
    try:
        context.waiting_for(None)
        yield
    finally:
        lock.release()


def _build(
    context: Context, sandboxes: Sandboxes, checkout: Checkout, wanted: _Wanted, on_command: setup.OnCommand
) -> Stored:
    context.enter("setup")
    draft = private_folder(context.paths.private / "environment")
    manifest = _set_up_into(context, sandboxes, checkout, wanted, on_command, draft)
    downloads.save(context, draft / "home", share=True)
    entries = downloads.cache_entries(context, "environments")
    folder = entries.publish(draft, f"{wanted.key}-{context.id}")
    for older in entries.least_lately_used(apart_from=_KEPT_FOR_A_REPOSITORY):
        entries.remove_if_unused(older, context.paths.private / "evicted")
    return Stored(Environment(folder, manifest), wanted.as_record(reused=False))


def _set_up_into(
    context: Context,
    sandboxes: Sandboxes,
    checkout: Checkout,
    wanted: _Wanted,
    on_command: setup.OnCommand,
    draft: Path,
) -> environments.Manifest:
    checked_out_at = time.time() - 1  # a disk's clock is coarser than this one
    guest = sandbox.start_on_commit(context, sandboxes, checkout, checkout.start, "setup", None)
    tree = guest.workspace.source
    index = tree.with_name("index")
    modules = {path: submodule_state(tree, path) for path in checkout.submodules}
    marks = environments.write_marks(tree, wanted.files)
    git_dir = tree.with_name("git")
    git_marks = environments.git_marks(git_dir)
    setup.run_to_store(context, sandboxes, guest, on_command)
    if sandboxes.stop_all() is not None:
        raise Halt(Outcome.RUNNER_FAILED, "the set-up's sandbox did not stop")
    git = context.workspace.staging
    snapshot = snapshot_of_sandbox(context.workspace, checkout.start, tree, modules, owned=True)
    changed = list(changes(git, checkout.start, snapshot.tree))
    changed += [path for path, before in modules.items() if submodule_state(tree, path) != before]
    new_marks = environments.write_marks(tree, wanted.files)
    written = [*changed, *(path for path, mark in marks.items() if new_marks.get(path) != mark)]
    return environments.store(
        draft,
        git.on(tree, index),
        guest.home,
        changed=changed,
        written={path: wanted.files.entries[path] for path in written if path in wanted.files.entries},
        inputs=wanted.inputs,
        checked_out_at=checked_out_at,
        is_whole=not snapshot.unsaved,
        git_dir=git_dir,
        git_files=environments.changed_git_files(git_dir, git_marks),
    )
