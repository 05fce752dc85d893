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
from runner.outcomes import Outcome
from runner.pipeline import downloads
from runner.pipeline.context import Halt, Run
from runner.pipeline.phases import sandbox
from runner.pipeline.phases.setup import run_setup
from runner.process import TICK_S
from runner.sandbox import backends
from runner.sandbox.protocol import GUEST_WORKSPACE
from runner.store.liveness import HeldLock
from runner.text import some_of, storable
from runner.workspace import environments
from runner.workspace.checkout import submodule_state
from runner.workspace.environments import Environment
from runner.workspace.guest_view import host_tags
from runner.workspace.setup_inputs import CommitFiles, unmatched
from runner.workspace.snapshot import changes, take_snapshot

_FORMAT = 2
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


def provide(run: Run) -> Environment | None:
    """The environment for the commit that the run starts from. ``None`` where set-up must run in each sandbox."""
    if not downloads.may_read_cache(run):
        return None
    if not _has_fixed_path(run):
        if run.plan.kind == "prepare":
            run.enter("setup")
            guest = sandbox.start_on_commit(run, run.start, "setup", None)
            run_setup(run, guest, logs="setup", where="")
            downloads.save(run, guest.home, share=False)
        return None
    run.enter("environment")
    wanted = _wanted(run, run.start)
    if found := _find(run, wanted):
        return found
    if not downloads.may_write_cache(run):
        return None
    with _one_builder(run, wanted.key):
        return _find(run, wanted) or _build(run, wanted)


def for_checks(run: Run, commit: str, *, gives_verdict: bool) -> Environment | None:
    """None is ever built from a result, so no agent can change what later runs get."""
    if not (downloads.may_read_cache(run) and _has_fixed_path(run)):
        return None
    wanted = _wanted(run, commit)
    if gives_verdict and not wanted.globs:
        return None  # even on the same commit, set-up could find another branch name, mount or registry
    return _find(run, wanted, only_whole=True)


def _has_fixed_path(run: Run) -> bool:
    """Installed packages hold absolute paths, so they are of no use where the workspace's path varies."""
    return backends.load(run.plan.offer.backend).workspace_path(run.workspace.tree) == GUEST_WORKSPACE


def _wanted(run: Run, commit: str) -> _Wanted:
    files = CommitFiles.of(run.workspace.git, commit)
    globs = list(run.settings.setup_inputs)
    if missing := unmatched(globs, [*files.entries, *run.plan.source.included]):
        globs = []  # the file that was meant may change unseen
        if commit == run.start:
            run.warn(
                f"setup_inputs (--setup-input) is ignored, since no committed file matches {some_of(missing)}: "
                "set-up runs again for each commit until you correct that"
            )
    inputs = files.inputs(globs)
    # Through git, set-up can read the commit's id, its history and the tags.
    depends_on = [globs, inputs] if globs else [commit, host_tags(run.workspace), _shallow_commits(run)]
    digest = hashlib.sha256(json.dumps([_FORMAT, _recipe(run, files), depends_on], sort_keys=True).encode())
    return _Wanted(files, globs, inputs, digest.hexdigest()[:16])


def _recipe(run: Run, files: CommitFiles) -> dict[str, object]:
    """All that set-up is given, apart from the commit."""
    plan = run.plan
    source = plan.source
    return {
        "commands": run.settings.setup,
        "folder": plan.setup_folder,
        "hosts": sorted(run.settings.setup_allow_host),
        "variables": plan.variables,
        "included": {
            name: hashlib.sha256((run.workspace.included / name).read_bytes()).hexdigest() for name in source.included
        },
        "mounts": {mount.target: str(mount.source) for mount in plan.mounts},
        "backend": plan.offer.backend,
        "toolchain": plan.offer.toolchain,
        "identity": source.identity,
        "sparse": source.sparse_patterns,
        "excludes": source.excludes,
        "fetched": [path for path in files.submodules if source.root and (source.root / path / ".git").exists()],
    }


def _shallow_commits(run: Run) -> str:
    listing = run.workspace.git_dir / "shallow"
    return listing.read_text() if listing.exists() else ""


def _find(run: Run, wanted: _Wanted, *, only_whole: bool = False) -> Environment | None:
    entries = downloads.cache_entries(run, "environments")
    for folder in entries.named(f"{wanted.key}-"):
        found = Environment.read(folder)
        if found and (found.manifest.is_whole or not only_whole) and found.fits(wanted.files) and entries.hold(folder):
            run.record.environment = run.record.environment or wanted.as_record(reused=True)
            return found
    return None


@contextlib.contextmanager
def _one_builder(run: Run, key: str) -> Iterator[None]:
    path = private_folder(run.paths.home.locks / "environments") / f"{key}.lock"
    path.touch()
    deadline = time.monotonic() + run.settings.setup_timeout + run.settings.lock_wait
    while not (lock := HeldLock.take(path, TICK_S)):
        run.wait_for("another run is building this environment")
        if time.monotonic() > deadline:
            raise Halt(Outcome.LOCK_TIMEOUT, "another run is still building this environment; Codex was not started")
    try:
        run.record.waiting_for = None
        yield
    finally:
        lock.release()


def _build(run: Run, wanted: _Wanted) -> Environment:
    run.enter("setup")
    draft = private_folder(run.paths.private / "environment")
    manifest = _set_up_into(run, wanted, draft)
    downloads.save(run, draft / "home", share=True)
    entries = downloads.cache_entries(run, "environments")
    folder = entries.publish(draft, f"{wanted.key}-{run.id}")
    run.record.environment = wanted.as_record(reused=False)
    for older in entries.least_lately_used(apart_from=_KEPT_FOR_A_REPOSITORY):
        entries.remove_if_unused(older, run.paths.private / "evicted")
    return Environment(folder, manifest)


def _set_up_into(run: Run, wanted: _Wanted, draft: Path) -> environments.Manifest:
    checked_out_at = time.time() - 1  # a disk's clock is coarser than this one
    guest = sandbox.start_on_commit(run, run.start, "setup", None)
    tree = guest.spec.workspace.source
    index = tree.with_name("index")
    modules = {path: submodule_state(tree, path) for path in run.ledger.submodules}
    marks = environments.write_marks(tree, wanted.files)
    git_marks = environments.git_marks(tree.with_name("git"))
    run_setup(run, guest, logs="setup", where="")
    if not sandbox.stop_all(run):
        raise Halt(Outcome.RUNNER_FAILED, "the set-up's sandbox did not stop")
    git = run.workspace.staging.on(tree, tree.with_name("final.index"))
    snapshot = take_snapshot(git, base_index=index, submodules=modules, never=run.plan.source.included)
    changed = list(changes(git, run.start, snapshot.tree))
    changed += [path for path, before in modules.items() if submodule_state(tree, path) != before]
    new_marks = environments.write_marks(tree, wanted.files)
    written = [*changed, *(path for path, mark in marks.items() if new_marks.get(path) != mark)]
    return environments.gather(
        draft,
        git.on(tree, index),
        guest.home,
        changed=changed,
        written={path: wanted.files.entries[path] for path in written if path in wanted.files.entries},
        inputs=wanted.inputs,
        checked_out_at=checked_out_at,
        is_whole=not snapshot.unsaved and environments.git_marks(tree.with_name("git")) == git_marks,
    )
