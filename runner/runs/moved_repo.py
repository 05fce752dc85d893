"""Finding a run's repository again after it has been renamed or moved."""

import json
import os
from pathlib import Path

from runner.errors import RunnerError
from runner.files import write_atomically
from runner.guest_tree import GuestTree
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.store.records import Document, read_record, write_record
from runner.text import storable
from runner.workspace.git import Git
from runner.workspace.private_git import write_git_dir
from runner.workspace.run_workspace import Workspace
from runner.workspace.source import Source
from runner.workspace.user_repo.find_repo import RepoLocation, find_repo
from runner.workspace.user_repo.held_commits import base_ref


def new_place(record: Document, folder: Path) -> RepoLocation | None:
    """The root and the git directory of ``folder``'s repository, if the run's own has moved there."""
    here = find_repo(folder)
    if not here or record.get("workspace") != "worktree" or not record.get("git_dir"):
        return None
    if storable(str(here.git_dir)) == record["git_dir"]:
        return None
    # A copy knows the run too, and so counts only when the original does not.
    return here if not _knows(Path(record["git_dir"]), record) and _knows(here.git_dir, record) else None


def follow_move(paths: RunPaths, folder: Path) -> None:
    """Point all that the run has stored at the new place. The caller holds the run's lock. It can be repeated."""
    try:
        record = read_record(paths)
    except RunnerError:
        return  # the command that follows reports it
    if not (place := new_place(record, folder)):
        return
    root, git_dir = place
    if paths.plan.exists():
        _move_open_run(paths, root, git_dir)
    registration = git_dir / "worktrees" / paths.id
    old_pointer = os.fsencode(f"gitdir: {record['git_dir']}/worktrees/{paths.id}\n")
    tree = GuestTree(paths.worktree)
    if registration.is_dir() and tree.read(".git", len(old_pointer) + 1) == old_pointer:
        tree.write(".git", b"gitdir: " + bytes(registration) + b"\n")
    changes = {"repo": storable(str(root)), "git_dir": storable(str(git_dir))}
    Journal(paths.journal).append("repository.moved", {"record": changes})
    write_record(paths, record | changes)


def _knows(git_dir: Path, record: Document) -> bool:
    if (git_dir / "worktrees" / record["id"]).is_dir():
        return True
    names = [base_ref(record["id"])]
    if record.get("result_commit"):
        names.append(f"{record['result_commit']}^{{commit}}")
    git = Git.at(git_dir).with_user_config()
    return git_dir.is_dir() and any(git.attempt("rev-parse", "--verify", "--quiet", name) for name in names)


def _move_open_run(paths: RunPaths, root: Path, git_dir: Path) -> None:
    plan = json.loads(paths.plan.read_bytes())
    plan["source"] |= {"root": str(root), "git_dir": str(git_dir)}
    write_atomically(paths.plan, json.dumps(plan).encode())
    workspace = Workspace(Source(**plan["source"]), paths)
    if workspace.staging_dir.is_dir():
        write_git_dir(workspace.staging_dir, workspace.source, borrows=[git_dir / "objects"])
