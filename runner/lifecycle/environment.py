"""Phase: finding a stored environment that fits, or building it once, in a sandbox of its own with no login."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from runner.files import private_folder
from runner.lifecycle import guests
from runner.lifecycle.context import Halt, Run
from runner.lifecycle.setup import run_setup
from runner.models import EnvironmentRecord
from runner.outcomes import Outcome
from runner.process import TICK_S
from runner.store.liveness import HeldLock
from runner.workspace import environments
from runner.workspace.checkout import submodule_state
from runner.workspace.environments import Environment, Files
from runner.workspace.snapshot import changes, take_snapshot


def provide(run: Run) -> Environment | None:
    """The environment for the commit that the run starts from. ``None`` where set-up must run in each sandbox."""
    if not _may_reuse(run):
        return None
    run.enter("environment")
    files = environments.files_of(run.workspace.git, run.start)
    key = _key(run, files)
    found = _take(run, key, files)
    if not found and run.plan.earlier:
        return None  # this commit is an agent's result
    if not found:
        with _one_builder(run, key):
            if not (found := _take(run, key, files)):
                built = _hold(run, _build(run, key, files))
                run.record.environment = EnvironmentRecord(key=key, reused=False)
                return built
    run.record.environment = EnvironmentRecord(key=key, reused=True)
    return found


def find(run: Run, commit: str) -> Environment | None:
    """A stored environment for a result. None is ever built from one, so no agent can change what later runs get."""
    if not _may_reuse(run):
        return None
    files = environments.files_of(run.workspace.git, commit)
    return _take(run, _key(run, files), files)


def _may_reuse(run: Run) -> bool:
    # An untrusted run must not write what trusted ones read, nor read what their variables and files left there.
    settings = run.settings
    return bool(settings.setup and settings.reuse_setup and run.plan.trusted and run.plan.source.kind == "worktree")


def _cache(run: Run) -> Path:
    return run.paths.home.cache / "environments"


def _key(run: Run, files: Files) -> str:
    plan, source = run.plan, run.plan.source
    included = {
        name: hashlib.sha256((run.workspace.included / name).read_bytes()).hexdigest() for name in source.included
    }
    recipe = [
        *(run.settings.setup, plan.setup_folder, plan.variables, included, [mount.target for mount in plan.mounts]),
        *(plan.offer.backend, plan.offer.toolchain, str(source.git_dir), source.identity, source.sparse_patterns),
        *(source.excludes, [files[path] for path in sorted(files) if files[path].startswith("160000")]),
    ]
    return environments.key_for(recipe, files)


def _take(run: Run, key: str, files: Files) -> Environment | None:
    fitting = (found for found in environments.stored_under(_cache(run), key) if found.fits(files))
    return next(filter(None, (_hold(run, found) for found in fitting)), None)


def _hold(run: Run, environment: Environment) -> Environment | None:
    """Keep `clean` away from it for as long as this run lives, and mark it as lately used."""
    with contextlib.suppress(FileNotFoundError):
        if lock := HeldLock.take(environment.folder, 0, shared=True):
            run.held.callback(lock.release)
            os.utime(environment.folder)
            return environment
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


def _build(run: Run, key: str, files: Files) -> Environment:
    run.enter("setup")
    guest = guests.start_on_commit(run, run.start, "setup", None)
    tree = guest.spec.workspace.source
    modules = {path: submodule_state(tree, path) for path in run.ledger.submodules}
    reads = environments.Reads(tree, tree.with_name("git"), files)
    if not reads.are_recorded:
        run.warn("this disk records no reads (noatime), so a stored environment serves one commit alone")
    run_setup(run, guest, logs="setup", where="")
    if not guests.stop_all(run):
        raise Halt(Outcome.RUNNER_FAILED, "the set-up's sandbox did not stop")
    read, index = reads.so_far(), tree.with_name("index")
    git = run.workspace.vault.on(tree, tree.with_name("final.index"))
    snapshot = take_snapshot(git, base_index=index, submodules=modules, never=run.plan.source.included)
    changed = list(changes(git, run.start, snapshot.tree))
    changed += [path for path, before in modules.items() if submodule_state(tree, path) != before]
    built = environments.store(git.on(tree, index), guest.home, files=files, read=read, changed=changed)
    return environments.publish(built, _cache(run), key)
