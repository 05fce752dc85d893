"""Baselines from earlier runs, by everything that can change one. They are a cache, so none is synced."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from runner.files import private_folder, remove_tree, write_atomically
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.pipeline.phases import environment, services
from runner.pipeline.phases.workspace import Checkout
from runner.process import TICK_S
from runner.proof.reach import Reach
from runner.proof.trial import Trial
from runner.sandbox.time_zone import host_time_zone
from runner.store.liveness import HeldLock
from runner.workspace.guest.given_refs import refs_for_cache_key
from runner.workspace.setup_cache.setup_inputs import CommitFiles

# What no key can hold: a test that reads the date or fails now and then, and a registry that has moved on.
_LIFETIME_S = 24 * 3600


def place_for(context: Context, checkout: Checkout, reach: Reach) -> Path | None:
    """``None`` where a baseline may be neither stored nor reused."""
    settings = context.settings
    if not context.plan.trusted or settings.allow_host or (settings.setup and not settings.reuse_setup):
        return None
    digest = hashlib.sha256(json.dumps(_key(context, checkout, reach), sort_keys=True).encode())
    return context.paths.home.cache / "baselines" / digest.hexdigest()[:32]


@contextlib.contextmanager
def place_of_group(context: Context) -> Iterator[Path | None]:
    """Where candidates share their baseline, which no other run reads. They have it in turn, so only one runs it."""
    if not context.plan.group:
        yield None
        return
    place = context.paths.home.cache / "baselines" / f"group-{context.plan.group.id}"
    lock = None
    while not lock:
        context.halt_if_cancelled()
        private_folder(place)
        with contextlib.suppress(FileNotFoundError):  # `clean` has just removed it
            lock = HeldLock.take(place, TICK_S)
    try:
        yield place
    finally:
        lock.release()


def load(place: Path) -> Trial | None:
    with contextlib.suppress(OSError, ValueError):
        if _is_fresh(place):
            return Trial.model_validate_json(next(place.glob("*.json"), place).read_bytes())
    return None


def save(context: Context, place: Path, trial: Trial) -> None:
    """Only what says something of the code, as opposed to the moment or the machine."""
    if trial.problem or any(it.record.timed_out or it.hit_limit or it.cannot_start for it in trial.checks):
        return
    with contextlib.suppress(OSError):
        remove_tree(place)
    write(context, place, trial)


def write(context: Context, place: Path, trial: Trial) -> None:
    with contextlib.suppress(OSError):
        for old in private_folder(place.parent).iterdir():
            if not _is_fresh(old):
                remove_tree(old)
        draft = context.paths.private / "baseline.json"  # where a kill leaves it to recovery
        write_atomically(draft, trial.model_dump_json(context=context.secrets).encode(), sync=False)
        # Under the run's own name, since other runs may be storing the same one.
        draft.replace(private_folder(place) / f"{context.id}.json")


def _is_fresh(place: Path) -> bool:
    return 0 <= time.time() - place.stat().st_mtime + 1 < _LIFETIME_S


def _key(context: Context, checkout: Checkout, reach: Reach) -> dict[str, object]:
    plan = context.plan
    settings = context.settings
    staging = context.workspace.staging
    stored = environment.for_checks(context, checkout, checkout.base, gives_verdict=False)
    return {
        "tree": staging.text("rev-parse", f"{checkout.base}^{{tree}}"),
        "history": [checkout.base, refs_for_cache_key(context.workspace)] if "git" in reach.words else None,
        "checks": [settings.verify, plan.verify_folder, settings.test_report, settings.proof],
        "services": [[service.model_dump() for service in settings.services], services.folder_of(context)],
        "recipe": environment.recipe(context, CommitFiles.of(staging, checkout.base)),
        "environment": stored and stored.environment.folder.name,
        "mounted": [_fingerprint(mount.source) for mount in plan.mounts],
        "time_zone": host_time_zone(),
        "limits": [asdict(plan.limits), settings.verify_timeout],
        "versions": [plan.versions["runner"], plan.backend.version, plan.backend.image],
    }


def _fingerprint(source: Path) -> str:
    entries = [(".", source.stat()), *((entry.path, entry.stat) for entry in GuestTree(source).walk())]
    marks = [(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in entries]
    return hashlib.sha256(json.dumps(marks).encode()).hexdigest()
