"""Moving the checkout and its branch to commits that are already made. Whatever happens here, `finalize` follows.

Under git's lock on the index, new files are written to one side and synced. Then they are renamed into place, then
the index is, and last the branch moves, by compare-and-swap. Only that last step makes the apply count.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from runner.files import sync_disks
from runner.review.apply.checkout import Checkout
from runner.review.apply.file_swap import FileSwap, fingerprints, folders_above
from runner.review.apply.filters import configured_filters, turned_off
from runner.review.apply.finalize import OLD_INDEX
from runner.review.apply.index_lock import IndexLock
from runner.review.apply.journal import ApplyJournal, Stage
from runner.workspace.git import Git, GitError, lines, nul_joined
from runner.workspace.saving.snapshot import Change, changes
from runner.workspace.trial_merge import index_entries
from runner.workspace.user_repo.filters import filter_names


def update_checkout(
    checkout: Checkout, journal: ApplyJournal, git: Git, commit: str, on_line: Callable[[str], None]
) -> None:
    repository = checkout.repository
    state = journal.state
    state.new_commit = commit
    journal.record(Stage.COMMITS_MADE)
    changed = changes(repository.git, checkout.head, commit)
    journal.choose_staging()
    swap = FileSwap(journal)
    index = repository.git_dir / "index"
    new_index = journal.folder / "new-index"
    drafting = git.without_hooks().with_index(new_index)

    IndexLock(journal).take()
    checkout.check_unmoved()
    # Fingerprints come before git's check, so that an edit escapes neither.
    state.old_files = fingerprints(swap.checkout, (path for path, change in changed.items() if change.status != "A"))
    checkout.check_room_for(changed)
    shutil.copy2(index, journal.folder / OLD_INDEX)
    shutil.copy2(index, new_index)  # with its time, by which git knows which entries to distrust
    repository.git.on(checkout.root, new_index).run("update-index", "-q", "--refresh")
    # This finds edits that `git status` is told to overlook.
    drafting.run("read-tree", "--dry-run", "-m", "-u", checkout.head, commit)

    swap.make_folders()
    _write_files(checkout, drafting, commit, changed, swap.new.root)
    state.new_files = fingerprints(swap.new, (path for path, change in changed.items() if change.status != "D"))
    state.new_folders = [folder for folder in folders_above(state.new_files) if not swap.checkout.is_folder(folder)]
    state.old_folders = [path for path in state.new_files if swap.checkout.is_folder(path)]
    sync_disks(repository.root, repository.git_dir, repository.common_dir)
    journal.record(Stage.SWAPPING_FILES)

    swap.swap_in()
    drafting.run("update-index", "-q", "--refresh")
    sync_disks(repository.root, repository.git_dir)
    new_index.replace(index)
    sync_disks(repository.git_dir)
    _move_branch(checkout, journal, git, on_line)


def _write_files(checkout: Checkout, git: Git, commit: str, changed: dict[str, Change], folder: Path) -> None:
    """Bring the draft index to ``commit``, and write the files that change with it into ``folder``."""
    repository = checkout.repository
    # To git a missing file is an unedited one, so in an empty folder it writes just what changes, sparse or not.
    elsewhere = replace(git, cwd=folder, work_tree=folder, git_dir=repository.git_dir)
    unfiltered = elsewhere.with_config(turned_off(configured_filters(repository)))
    unfiltered.run("read-tree", "-m", "-u", checkout.head, commit)
    # Filters run in the checkout, where their programs are.
    if filtered := filter_names(repository.git, (path for path in changed if os.path.isfile(folder / path))):
        git.run("checkout-index", "--force", f"--prefix={folder}/", "-z", "--stdin", stdin=nul_joined(filtered))
        # The index has their sizes from before the filter, and git would take another size for an edit.
        entries = index_entries({path: changed[path] for path in filtered})
        git.run("update-index", "-z", "--index-info", stdin=entries)


def _move_branch(checkout: Checkout, journal: ApplyJournal, git: Git, on_line: Callable[[str], None]) -> None:
    state = journal.state

    def record_start(pid: int) -> None:
        journal.record_process("git", pid)
        journal.record(Stage.MOVING_BRANCH)
        checkout.check_unmoved()

    update = lines([f"update {checkout.ref} {state.new_commit} {state.old_commit}"])
    reason = f"runner apply {state.run_id}"
    try:
        git.run("update-ref", "-m", reason, "--stdin", stdin=update, on_start=record_start, on_line=on_line)
    except GitError:
        checkout.check_unmoved()
        raise
    sync_disks(checkout.repository.common_dir)
    if checkout.is_on_branch():  # `git switch --create` does not wait for the index
        journal.record(Stage.BRANCH_MOVED)
