"""Finding applies that were interrupted, and ending them."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.errors import Refusal
from runner.files import private_folder, remove_tree, sync_folder, write_atomically
from runner.process import Cancellation
from runner.review.apply.checkout import Checkout
from runner.review.apply.finalize import finalize
from runner.review.apply.journal import ApplyJournal, remove_journal_folder
from runner.review.apply.locking import checkout_key, owning, queue_file, queued
from runner.store.home import Home
from runner.store.liveness import is_held
from runner.workspace.user_repo.repository import Repository


@dataclass(frozen=True)
class Interrupted:
    run_id: str
    checkout: Path
    key: str
    is_here: bool

    def __str__(self) -> str:
        return f"the apply of run {self.run_id} in {self.checkout} was interrupted"


def interrupted_applies(home: Home, cwd: Path | None = None) -> list[Interrupted]:
    """It changes nothing."""
    here = _checkout_at(cwd or Path.cwd())
    found = {}
    for marker in sorted((home.root / "applies").glob("*.json")):
        with contextlib.suppress(FileNotFoundError):  # it has just ended
            stored = json.loads(marker.read_bytes())
            is_here = here is None or stored["common_dir"] == str(here.common_dir)
            found[marker.stem] = Interrupted(stored["run"], Path(stored["root"]), marker.stem, is_here)
    # No marker names a repository that has moved since.
    if here and (journal := ApplyJournal.find(here)) and not is_held(here.git_dir):
        found[checkout_key(here)] = Interrupted(journal.state.run_id, here.root, checkout_key(here), is_here=True)
    return [one for one in found.values() if not is_held(queue_file(home, one.key))]


def recover_apply(home: Home, interrupted: Interrupted) -> str:
    """Finish it or take it back, and say which."""
    with queued(home, interrupted.key, Cancellation()):
        repository = _checkout_at(interrupted.checkout)
        if not repository or checkout_key(repository) != interrupted.key:
            _remove_folder(home, interrupted.key)
            return f"{interrupted}, and that checkout is gone; if it has moved, run `runner recover` there"
        with owning(repository):
            return _finalize_earlier(home, repository) or f"{interrupted}, and left nothing to finish or take back"


@contextlib.contextmanager
def exclusive_apply(home: Home, repository: Repository, cancellation: Cancellation) -> Iterator[str | None]:
    """Wait for other applies in this checkout. Finalize one that was interrupted, and yield what became of it."""
    with queued(home, checkout_key(repository), cancellation), owning(repository):
        yield _finalize_earlier(home, repository)


@contextlib.contextmanager
def work_folder(home: Home, checkout: Checkout, run_id: str) -> Iterator[Path]:
    """A folder for temporary files, with a marker by which `runner recover` finds the checkout from anywhere."""
    repository = checkout.repository
    folder = _folder(home, checkout_key(repository))
    try:
        private_folder(folder.parent)
        marker = {"run": run_id, "root": str(repository.root), "common_dir": str(repository.common_dir)}
        write_atomically(folder.with_suffix(".json"), json.dumps(marker).encode())
        sync_folder(home.root)
        yield Path(tempfile.mkdtemp(dir=private_folder(folder)))
    finally:
        if not ApplyJournal.find(repository):
            _remove_folder(home, checkout_key(repository))


def _finalize_earlier(home: Home, repository: Repository) -> str | None:
    said = None
    if journal := ApplyJournal.find(repository):
        state = journal.state
        ending = finalize(journal, home)
        said = "; ".join([f"the apply of run {state.run_id} was interrupted: {ending.summary}", *ending.warnings])
    remove_journal_folder(repository)
    _remove_folder(home, checkout_key(repository))
    return said


def _remove_folder(home: Home, key: str) -> None:
    # A hook can leave files that are not the user's to remove, as Docker does. That must fail no apply.
    with contextlib.suppress(OSError):
        remove_tree(_folder(home, key))
    _folder(home, key).with_suffix(".json").unlink(missing_ok=True)  # last, since it leads a recovery here


def _checkout_at(folder: Path) -> Repository | None:
    try:
        repository = Repository.find(folder)
    except Refusal:
        return None
    return repository if repository.checkout else None


def _folder(home: Home, key: str) -> Path:
    return home.root / "applies" / key
