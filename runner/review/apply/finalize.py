"""Ending an apply, however far it got. A success, a failure and a recovery all end here.

The branch decides: once HEAD has the new commits only tidying is left, and until then all is taken back.
"""

import contextlib
import shutil
import signal
from dataclasses import dataclass, field
from pathlib import Path

from runner.errors import RunnerError, describe
from runner.files import sync_disks
from runner.guest_tree import GuestTree
from runner.process import wait_until
from runner.review.apply.file_swap import FileSwap, folders_above, is_one_file
from runner.review.apply.index_lock import IndexLock
from runner.review.apply.journal import ApplyJournal, Stage
from runner.store.home import Home
from runner.store.taken import Taken, record_taken
from runner.text import one_line, some_of, storable
from runner.workspace.index import GITLINK
from runner.workspace.saving.snapshot import changes
from runner.workspace.trial_merge import index_entries

OLD_INDEX = "old-index"
_GIT_EXIT_S = 10


@dataclass
class Ending:
    branch: str
    applied: bool = False
    """Whether the branch has the commits."""
    checked_out: bool = False
    left: list[str] = field(default_factory=list)
    """Paths that were not taken back, since the user had changed or committed them."""
    rescued: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        branch = one_line(self.branch)
        if self.checked_out:
            outcome = f"{branch} has the whole result"
        elif self.applied:
            outcome = f"{branch} has the whole result, and is no longer checked out here"
        else:
            outcome = "nothing was applied"
        return "; ".join([outcome, *self.notes])

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.left:
            notes.append(
                "you changed or committed these files meanwhile, so they were left alone and may hold part of the "
                f"result: {some_of(self.left, 20)}"
            )
        if self.rescued:
            notes.append(f"what you saved while files were being replaced is in: {some_of(self.rescued, 20)}")
        return notes


def finalize(journal: ApplyJournal, home: Home) -> Ending:
    try:
        return _finalize(journal, home)
    except (RunnerError, OSError) as error:
        message = f"the apply of run {journal.state.run_id} could be neither finished nor taken back: {describe(error)}"
        raise RunnerError("half_applied", message, "fix that, then: runner recover") from None


def record_applied(home: Home, run_id: str, branch: str, commit: str) -> list[str]:
    """Return warnings. The branch has the result by now, so a full disk must not make the apply look failed."""
    try:
        record_taken(home.run(run_id), Taken("apply", run_id, commit, storable(branch)))
    except (RunnerError, OSError) as error:
        return [f"`runner ls` will not show it as applied: {describe(error)}"]
    return []


def _finalize(journal: ApplyJournal, home: Home) -> Ending:
    state = journal.state
    repository = journal.repository
    ending = Ending(state.branch)
    files_were_swapped = journal.reached(Stage.SWAPPING_FILES) and not journal.reached(Stage.FINALIZED)
    if journal.reached(Stage.BRANCH_MOVED):
        ending.applied = True
        ending.checked_out = True
    elif journal.reached(Stage.MOVING_BRANCH):
        _end_branch_update(journal)
        ending.applied = _has_commits(journal, f"refs/heads/{state.branch}")
        ending.checked_out = _has_commits(journal, "HEAD")
    if files_were_swapped:
        swap = FileSwap(journal)
        if ending.checked_out:
            _tidy_folders(journal, swap)
        else:
            ending.left = _roll_back(journal, swap)
        ending.rescued = swap.rescue_edits()
        sync_disks(repository.root, repository.git_dir, repository.common_dir)
        with contextlib.suppress(OSError):  # on a full disk, a second try finds nothing left to do
            journal.record(Stage.FINALIZED)
    IndexLock(journal).release()
    IndexLock(journal, "recover").release()
    sync_disks(repository.git_dir)  # a lock that came back after a power cut would have no journal to explain it
    if ending.applied:  # while the journal is there to lead a recovery here again
        ending.warnings = record_applied(home, state.run_id, state.branch, state.new_commit)
    journal.remove()
    if files_were_swapped and not ending.checked_out:
        repository.git.attempt("update-index", "-q", "--refresh")  # git takes a renamed file for an edited one
    return ending


def _has_commits(journal: ApplyJournal, ref: str) -> bool:
    """Raises where git fails, since a guess could take back files that the branch has."""
    git = journal.repository.git
    if git.attempt("cat-file", "-e", journal.state.new_commit) is None:
        git.run("rev-parse", "--git-dir")
        return False  # git has collected them, so no ref had them
    return not git.text("rev-list", "-1", "--ignore-missing", journal.state.new_commit, f"^{ref}", "--")


def _end_branch_update(journal: ApplyJournal) -> None:
    """A git that outlived the runner must not move the branch after its files were taken back."""
    if process := journal.running_process("git"):
        process.send(signal.SIGTERM)
        if not wait_until(lambda: not process.is_alive(), _GIT_EXIT_S):
            raise RunnerError("checkout_busy", f"its git, process {process.pid}, is still running")
    # One that was killed leaves two locks. The branch's holds our commit, and HEAD's is taken while that one is held.
    common = GuestTree(journal.repository.common_dir)
    lock = f"refs/heads/{journal.state.branch}.lock"
    if common.read(lock, 100) == f"{journal.state.new_commit}\n".encode():
        own = GuestTree(journal.repository.git_dir)
        if own.read("HEAD.lock", 1) == b"":
            own.remove("HEAD.lock")
        common.remove(lock)


def _tidy_folders(journal: ApplyJournal, swap: FileSwap) -> None:
    changed = changes(journal.repository.git, journal.state.old_commit, journal.state.new_commit)
    removed = [path for path, change in changed.items() if change.status == "D"]
    emptied = sorted({*removed, *folders_above(removed)}, reverse=True)
    # Like git, spare the folder that the user's shell is in.
    swap.remove_empty(folder for folder in emptied if not is_one_file(Path(), swap.checkout.root / folder))
    for path, change in changed.items():
        if change.new_mode == GITLINK:
            with contextlib.suppress(OSError):  # `git submodule update` makes it too
                swap.checkout.make_folder(path)


def _roll_back(journal: ApplyJournal, swap: FileSwap) -> list[str]:
    state = journal.state
    git = journal.repository.git
    index = journal.repository.git_dir / "index"
    head = git.attempt("rev-parse", "--verify", "--quiet", "HEAD") or state.old_commit
    was_locked_throughout = IndexLock(journal).is_held()
    if was_locked_throughout and head == state.old_commit:
        left = swap.undo(committed=())
        with contextlib.suppress(FileNotFoundError):  # an earlier try has put it back
            (journal.folder / OLD_INDEX).replace(index)
        return left

    # The user has worked on since, so only entries that are still ours go back.
    if not was_locked_throughout:
        IndexLock(journal, "recover").take()
    ours = changes(git, state.old_commit, state.new_commit)
    not_in_head = changes(git, state.new_commit, head)
    left = swap.undo(committed=ours.keys() - not_in_head.keys())
    draft = journal.folder / "repaired-index"
    draft.with_suffix(".lock").unlink(missing_ok=True)
    shutil.copy2(index, draft)
    git = git.on(journal.repository.root, draft)
    restaged = git.fields("diff-index", "--cached", "--name-only", "--no-renames", "-z", state.new_commit)
    paths = (ours.keys() & not_in_head.keys()) - set(restaged)
    entries = index_entries({path: not_in_head[path] for path in sorted(paths)})
    git.run("update-index", "--replace", "-z", "--index-info", stdin=entries)
    sync_disks(journal.folder)
    draft.replace(index)
    return left
