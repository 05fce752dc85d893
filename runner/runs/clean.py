"""Freeing the disk that finished runs and caches take."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from runner.errors import Refusal, RunnerError
from runner.files import remove_tree, size_on_disk, sync_folder
from runner.models import Model, RunRecord, now
from runner.outcomes import State
from runner.runs import finished_logs
from runner.runs.ownership import locked
from runner.store.home import Home, RunPaths
from runner.store.journal import Journal
from runner.store.liveness import HeldLock
from runner.store.records import load_record, read_record, write_record
from runner.store.taken import read_taken
from runner.text import some_of, storable
from runner.workspace.git import GitError
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.result import branch_tip
from runner.workspace.source import Source
from runner.workspace.user_repo import held_commits
from runner.workspace.user_repo.holders import is_held, refs_holding
from runner.workspace.worktree.hand_back import ONLY_COPIES, is_ours, is_registered_to_us, unregister
from runner.workspace.worktree.status import LASTING_REFS, is_checked_out, worktree_status

Kind = Literal["worktree", "kept_files", "branch", "repository", "evidence", "cache", "batch_log", "snippet_log"]
_SWEPT: dict[str, Kind] = {
    "worktrees": "worktree",
    "kept": "kept_files",
    "repos": "repository",
    "runs": "evidence",
    "hidden": "evidence",
    "cache/*": "cache",
    "batches": "batch_log",
}
# A run locks what it uses of these caches, or moves it away, and needs nothing in the trash.
# It may need any other for as long as it is open.
_LOCKED_WHILE_USED = ("environments", "downloads", "baselines", "checkouts", "trash")


@dataclass(frozen=True)
class CleanOptions:
    dry_run: bool = False
    older_than_s: float = 0
    keep_cache: int = 0
    """So many bytes of the most lately used caches stay."""
    evidence: bool = False
    branches: bool = False
    force: bool = False
    """Give up work that is on no branch. It never reaches what is not ours, or a run that is not finished."""
    bundle_is_elsewhere: bool = False
    """The guest's other branches and stashes have been passed on, so the evidence is not their only copy."""


class Removal(Model):
    run_id: str | None = None
    kind: Kind
    name: str
    bytes: int = 0
    ignored_files: list[str] = []


class Refused(Model):
    run_id: str
    code: str
    message: str
    fix: str


class Cleaned(Model):
    dry_run: bool
    removed: list[Removal] = []
    refused: list[Refused] = []


def clean(home: Home, only: RunPaths | None, options: CleanOptions) -> Cleaned:
    cleaned = Cleaned(dry_run=options.dry_run)
    if not options.dry_run:
        cleaned.removed += _sweep(home, only)
    for paths in [only] if only else map(home.run, home.run_ids()):
        try:
            cleaned.removed += _clean_run(paths, options)
        except RunnerError as error:
            cleaned.refused.append(Refused(run_id=paths.id, **RunnerError.as_json(error)))
    if not only:
        cleaned.removed += _clean_caches(_cache_entries(home), options)
    elif not cleaned.refused:
        cleaned.removed += _clean_caches(home.cache.glob(f"trash/[!.]*-{only.id}-*"), options)
    if not only and options.evidence:
        cleaned.removed += _expire("batch_log", finished_logs.of_batches(home), _discard, options)
        cleaned.removed += _expire("snippet_log", finished_logs.of_snippets(home), Path.unlink, options)
    return cleaned


def _clean_run(paths: RunPaths, options: CleanOptions) -> list[Removal]:
    record = load_record(paths)
    if (now() - (record.finished_at or record.created_at)).total_seconds() < options.older_than_s:
        return []
    if record.state is not State.FINISHED or paths.private.exists():
        fix = f"runner {'wait' if record.state is State.RUNNING else 'diagnose'} {paths.id}"
        raise Refusal(
            "not_finished", f"run {paths.id} is {'closing' if record.state is State.FINISHED else record.state}", fix
        )
    with contextlib.nullcontext() if options.dry_run else locked(paths):
        # Every refusal comes before the first removal.
        steps = list(_steps(paths, record, options))
        if not options.dry_run:
            if steps or _has_loose_refs(record):
                _release_commits(paths, record)
            for _, remove in steps:
                remove()
            if not options.evidence:
                _record_cleaned(paths, record, options)
    return [removal for removal, _ in steps]


def _steps(paths: RunPaths, record: RunRecord, options: CleanOptions) -> Iterator[tuple[Removal, Callable[[], object]]]:
    def folder(kind: Kind, path: Path, ignored: list[str] | None = None) -> Removal:
        names = [storable(name) for name in ignored or []]
        return Removal(
            run_id=paths.id, kind=kind, name=storable(str(path)), bytes=size_on_disk(path), ignored_files=names
        )

    git_dir = Path(record.git_dir) if record.git_dir else None
    workspace = Workspace(Source(kind=record.workspace, git_dir=git_dir), paths)
    if os.path.lexists(paths.worktree):
        yield (
            folder("worktree", paths.worktree, _check_worktree(workspace, options)),
            partial(_discard_worktree, workspace),
        )
    elif is_registered_to_us(workspace) or _is_half_removed(workspace.registration):
        yield folder("worktree", workspace.registration), partial(unregister, workspace)
    if paths.kept.exists():
        if not options.force and (names := [name for name in ONLY_COPIES if (paths.kept / name).exists()]):
            raise _only_copy(paths, f"{paths.kept} holds work that is on no branch ({some_of(names)})")
        ignored = sorted(os.listdir(paths.kept / "ignored")) if (paths.kept / "ignored").is_dir() else []
        yield folder("kept_files", paths.kept, ignored), partial(_discard, paths.kept)
    if paths.repository.exists():
        # A scratch run's branch is here alone. An in-place run's snapshots are evidence.
        holds_result = record.workspace == "scratch" and record.kind == "task"
        if options.branches if holds_result else options.evidence:
            if holds_result and not options.force:
                raise _only_copy(paths, f"{paths.repository} holds the only copy of the result")
            yield folder("repository", paths.repository), partial(_discard, paths.repository)
        elif options.evidence:
            raise _only_copy(paths, "without its record, nothing would lead to this result", "--branches --force")
    elif options.branches and record.branch and (tip := branch_tip(workspace, record.branch)):
        _check_branch(workspace, record.branch, tip, record, options)
        delete = partial(workspace.git.run, "update-ref", "-d", f"refs/heads/{record.branch}", tip)
        yield Removal(run_id=paths.id, kind="branch", name=record.branch), delete
    if options.evidence:
        if record.bundled_refs and not (options.force or options.bundle_is_elsewhere):
            only = f"its evidence holds the only copy of {some_of(record.bundled_refs)}"
            raise _only_copy(paths, only, "--evidence --force")
        if paths.hidden_output.exists():
            yield folder("evidence", paths.hidden_output), partial(_discard, paths.hidden_output)
        yield folder("evidence", paths.evidence), partial(_discard, paths.evidence)


def _check_worktree(workspace: Workspace, options: CleanOptions) -> list[str]:
    """The ignored files that would go with it."""
    paths = workspace.paths
    tree = workspace.paths.worktree
    if not is_ours(workspace):
        raise Refusal("not_ours", f"{tree} is no longer this run's worktree", "remove it yourself, if you want it gone")
    if not is_registered_to_us(workspace):
        if options.force:
            return []
        raise _only_copy(paths, f"git no longer lists {tree}, so its files may be on no branch")
    if (workspace.registration / "locked").exists():
        raise Refusal("worktree_locked", f"somebody has locked {tree}", f"git worktree unlock {tree}")
    found = worktree_status(workspace)
    if found.edited and not options.force:
        raise _only_copy(paths, f"{tree} has edits that are on no branch: {some_of(found.edited)}")
    if not found.head_is_kept and not options.force:
        raise _only_copy(paths, f"{tree} has commits that are on no branch")
    return found.ignored


def _check_branch(workspace: Workspace, branch: str, tip: str, record: RunRecord, options: CleanOptions) -> None:
    fix = "leave out --branches"
    if tip != record.result_commit:
        raise Refusal("not_ours", f"the branch {branch} has moved since the run", fix)
    if is_checked_out(workspace.git, branch, apart_from=workspace.paths.worktree):
        raise Refusal("branch_in_use", f"the branch {branch} is checked out", f"switch to another, or {fix}")
    if options.force or _was_taken(workspace):
        return
    if refs_holding(workspace.git, tip, *LASTING_REFS) == [f"refs/heads/{branch}"]:
        raise _only_copy(workspace.paths, f"the branch {branch} is not merged", "--branches --force")


def _was_taken(workspace: Workspace) -> bool:
    """Both commands make new commits. What `pr` made is on the remote, and what `apply` made may have been undone."""
    for taken in read_taken(workspace.paths):
        with contextlib.suppress(GitError):
            if taken.command == "pr" or is_held(workspace.git, taken.commit, *LASTING_REFS):
                return True
    return False


def _only_copy(paths: RunPaths, message: str, flags: str = "--force") -> Refusal:
    return Refusal("unsaved_work", message, f"save what you need, or give it up: runner clean {paths.id} {flags}")


def _record_cleaned(paths: RunPaths, record: RunRecord, options: CleanOptions) -> None:
    """By what is gone now, since a `clean` that was killed may have removed some of it."""
    changes: dict[str, object] = {
        "kept_dir": None,
        "next": [command for command in record.next if not command.startswith("runner clean")],
    }
    if record.workspace != "directory":
        changes["worktree"] = None
    if options.branches and record.branch:
        changes |= {"branch": None, "next": []}
    if any(getattr(record, key) != value for key, value in changes.items()):
        Journal(paths.journal).append("cleaned", {"record": changes})
        write_record(paths, read_record(paths) | changes)


def _has_loose_refs(record: RunRecord) -> bool:
    return record.git_dir is not None and Path(record.git_dir, held_commits.base_ref(record.id)).exists()


def _release_commits(paths: RunPaths, record: RunRecord) -> None:
    """Closing removes these refs, unless the repository was locked or elsewhere then."""
    if record.git_dir:
        with contextlib.suppress(GitError):
            held_commits.release(Workspace(Source(kind=record.workspace, git_dir=Path(record.git_dir)), paths))


def _discard(folder: Path) -> None:
    """Renamed first, so that a half-removed folder is never taken for a whole one, or for one that was edited."""
    doomed = folder.with_name(f".{folder.name}.old")
    remove_tree(doomed)
    folder.rename(doomed)
    sync_folder(folder.parent)
    remove_tree(doomed)


def _discard_worktree(workspace: Workspace) -> None:
    _discard(workspace.paths.worktree)
    unregister(workspace)


def _is_half_removed(registration: Path) -> bool:
    return registration.is_dir() and not (registration / "gitdir").exists()


def _sweep(home: Home, only: RunPaths | None) -> Iterator[Removal]:
    """Finish what an earlier `clean` had begun to remove."""
    name = f".{only.id}*.old" if only else ".*.old"
    for folder, kind in _SWEPT.items():
        for doomed in list(home.root.glob(f"{folder}/{name}")):
            size = size_on_disk(doomed)
            remove_tree(doomed)
            yield Removal(kind=kind, name=storable(str(doomed)), bytes=size)


def _cache_entries(home: Home) -> list[Path]:
    kinds = _LOCKED_WHILE_USED if home.open_run_ids() else ("*",)
    return [entry for kind in kinds for entry in home.cache.glob(f"{kind}/[!.]*")]


def _clean_caches(entries: Iterable[Path], options: CleanOptions) -> Iterator[Removal]:
    """An open run may take or evict any of them meanwhile."""
    used_at = {}
    for entry in entries:
        with contextlib.suppress(FileNotFoundError):
            used_at[entry] = entry.lstat().st_mtime
    room = options.keep_cache
    for entry in sorted(used_at, key=used_at.__getitem__, reverse=True):
        with contextlib.suppress(FileNotFoundError):
            size = size_on_disk(entry)
            room -= size
            if (options.keep_cache and room >= 0) or time.time() - entry.lstat().st_mtime < options.older_than_s:
                continue
            if _discard_if_unused(entry, options):
                yield Removal(kind="cache", name=storable(str(entry)), bytes=size)


def _discard_if_unused(entry: Path, options: CleanOptions) -> bool:
    if not (lock := HeldLock.take(entry, 0)):
        return False
    try:
        if not options.dry_run:
            _discard(entry)
    finally:
        lock.release()
    return True


def _expire(
    kind: Kind, logs: Iterator[Path], remove: Callable[[Path], None], options: CleanOptions
) -> Iterator[Removal]:
    for log in logs:
        written_at = max(path.stat().st_mtime for path in (log, *log.glob("*")))
        if time.time() - written_at >= options.older_than_s:
            size = size_on_disk(log)
            if not options.dry_run:
                remove(log)
            yield Removal(kind=kind, name=storable(str(log)), bytes=size)
