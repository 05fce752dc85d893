"""Taking in the guest's commits, branches and stashes, as data."""

import os
import re
from dataclasses import dataclass, field

from runner.files import remove_tree
from runner.guest_tree import GuestTree
from runner.units import MIB
from runner.workspace.git import Git, lines
from runner.workspace.guest_view import host_tags
from runner.workspace.places import Workspace
from runner.workspace.private_git import write_git_dir

# Objects and refs, and nothing that tells git what to run or where else to look.
_OBJECT_FILE = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx))")
_REF_FILE = re.compile(r"packed-refs|refs/(?!replace/).+(?<!\.lock)", re.DOTALL)


@dataclass
class History:
    head: str
    others: dict[str, str] = field(default_factory=dict)
    """Branches, tags and stashes that the guest made or moved."""


def take_history(workspace: Workspace, base: str, branch: str) -> History:
    """Copy the guest's new objects into the vault, each one checked against its name. Raises `GitError`."""
    copy = workspace.paths.private / "guest-git-copy"
    remove_tree(copy)
    write_git_dir(copy, workspace.source, borrows=[workspace.git_dir / "objects"])
    _copy_data(workspace.guest_git_files, GuestTree(copy))
    git = Git.at(copy, isolated=True)

    refs = dict(
        row.split(" ") for row in git.text("for-each-ref", "--format=%(refname) %(objectname)").split("\n") if row
    )
    head = _head(workspace.guest_git_files, refs) or refs.get(f"refs/heads/{branch}", base)
    stashes = _stashes(workspace.guest_git_files) or [commit for name, commit in refs.items() if name == "refs/stash"]
    others = {name: commit for name, commit in refs.items() if name != "refs/stash" and commit not in (head, base)}
    others |= {f"refs/stashes/{number}": commit for number, commit in enumerate(stashes)}
    if any(name.startswith("refs/tags/") for name in others):
        others = dict(others.items() - host_tags(workspace).items())
    if head != base or others:
        transfer(workspace, git, workspace.vault, [head, *others.values()], base)
        head = workspace.vault.text("rev-parse", "--verify", f"{head}^{{commit}}")
    return History(head, others)


def transfer(workspace: Workspace, source: Git, destination: Git, tips: list[str], base: str) -> None:
    """Move everything that ``tips`` add to ``base``, with git's own checks for malformed and dangerous objects."""
    pack = workspace.paths.private / "transfer.pack"
    partial = workspace.source.partial
    with pack.open("wb") as stream:
        lenient = ["--missing=allow-any"] if partial else []
        source.run(
            "pack-objects", "-q", "--revs", "--stdout", *lenient, stdin=lines([*tips, f"^{base}"]), sink=stream.write
        )
    destination.run("index-pack", "--stdin", "--fsck-objects" if partial else "--strict", stdin=pack)
    pack.unlink()


def _copy_data(guest: GuestTree, copy: GuestTree) -> None:
    for entry in guest.walk():
        if entry.is_file and (_OBJECT_FILE.fullmatch(entry.path) or _REF_FILE.fullmatch(entry.path)):
            try:
                guest.hard_link(entry.path, copy, entry.path)
            except OSError:
                guest.copy(entry.path, copy, entry.path)


def _head(guest: GuestTree, refs: dict[str, str]) -> str | None:
    text = os.fsdecode(guest.read("HEAD", 4096) or b"").strip()
    return text if re.fullmatch(r"[0-9a-f]{40,64}", text) else refs.get(text.removeprefix("ref: "))


def _stashes(guest: GuestTree) -> list[str]:
    """Newest first. All but that one are only in the reflog."""
    log = guest.read("logs/refs/stash", MIB) or b""
    return [commit.decode() for commit in reversed(re.findall(rb"^[0-9a-f]+ ([0-9a-f]{40,64}) ", log, re.MULTILINE))]
