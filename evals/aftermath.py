"""What must hold on a rig once every run has been closed, however it ended."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from evals.rig import Rig
from runner.guest_tree import GuestTree

# What a run is meant to add to the user's repository.
_MAY_GROW = ("objects/", "worktrees/", "refs/heads/runner/", "logs/refs/heads/runner/")


def users_files(rig: Rig) -> dict[str, bytes]:
    """The checkout with its git directory, and the home folder with the login, byte for byte."""
    may_grow = tuple(f"{rig.repo}/.git/{name}" for name in _MAY_GROW)
    files = (path for path in _paths_in(rig.repo, rig.home) if path.is_file())
    return {str(path): path.read_bytes() for path in files if not str(path).startswith(may_grow)}


def _paths_in(*roots: Path) -> Iterator[Path]:
    return (root / entry.path for root in roots for entry in GuestTree(root).walk())


def guest_processes(rig: Rig) -> list[int]:
    """Processes that have any of the rig's state mounted."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if f"/{rig.folder.name}/state/".encode() in Path(f"/proc/{pid}/mountinfo").read_bytes():
                found.append(pid)
    return found


def leftovers(rig: Rig) -> Iterator[str]:
    yield from (f"process or mount in {pid}" for pid in guest_processes(rig))
    yield from (f"private files {path}" for path in rig.state.glob("private/*"))
    yield from (f"temporary file {name}" for name in os.listdir(rig.folder / "tmp"))
    tokens = [token.encode() for token in rig.tokens]
    for tree in (GuestTree(rig.state), GuestTree(rig.repo / ".git")):
        for entry in tree.walk():
            is_git_lock = entry.name == "locked" or (entry.name.endswith(".lock") and tree.root.name == ".git")
            if is_git_lock or entry.name.endswith((".tmp", ".claim")) or entry.name.startswith("tmp_"):
                yield f"lock or temporary file {tree.root / entry.path}"
            content = tree.read(entry.path, entry.stat.st_size) or b""
            yield from (f"login copy in {tree.root / entry.path}" for token in tokens if token in content)
    for record in rig.records():
        if record["state"] != "finished":
            yield f"run {record['id']} is {record['state']}: {record['reason']}"
        for sandbox in record["sandboxes"]:
            if not sandbox["removed"] or any(_control_groups(sandbox["name"])):
                yield f"sandbox {sandbox['name']}"
    listing = rig.git("worktree", "list", "--porcelain").split("\n")
    listed = {line.removeprefix("worktree ") for line in listing if line.startswith("worktree ")}
    handed_back = {record["worktree"] for record in rig.records() if record["worktree"]}
    present = {str(path) for path in rig.state.glob("worktrees/*")}
    yield from (f"worktree {path}" for path in ((listed - {str(rig.repo)}) ^ handed_back) | (present ^ handed_back))


def lost_work(rig: Rig) -> list[str]:
    """The model hears that `a.txt` says `two` only once it does, so from then on the branch must have that."""
    edited = {conversation.run_id for conversation in rig.model.conversations.values() if conversation.outputs}
    branches = {record["id"]: record["branch"] for record in rig.records() if record["branch"]}
    saved = {run_id for run_id, branch in branches.items() if rig.git("show", f"{branch}:a.txt") == "two"}
    return [f"the edit of {run_id} is lost" for run_id in edited - saved]


def _control_groups(name: str) -> Iterator[Path]:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        folder = Path(f"/sys/fs/cgroup/{controllers}{own}")
        yield from (path for path in (folder / name, folder.parent / name) if path.exists())
