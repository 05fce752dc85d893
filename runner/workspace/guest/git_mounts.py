"""What a guest sees of git: a directory of its own, and the history read-only."""

import os
import re
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.sandbox.protocol import GUEST_SUPPORT, Mount
from runner.workspace.git import Git, lines
from runner.workspace.guest import guest_lfs
from runner.workspace.guest.given_refs import MERGE_BASE, Refs, refs_within, users_refs
from runner.workspace.guest.guest_submodules import give_submodule_gits
from runner.workspace.lfs import LfsStore
from runner.workspace.private_git import GUEST_GIT, copy_index, history_mounts, write_git_dir
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.path_rules import is_dot_git
from runner.workspace.user_repo.repository import Repository

_GUEST_OBJECTS = f"{GUEST_SUPPORT}/objects"
POINTER = f"gitdir: {GUEST_GIT}\n".encode()


def give_private_git(
    workspace: Workspace,
    *,
    tree: Path,
    at: str,
    index: Path,
    git_dir: Path,
    branch: str,
    commit: str,
    trusted: bool,
    merge_base: str | None = None,
    against: str | None = None,
) -> list[Mount]:
    """Make git work in the new checkout ``tree``, which the guest sees ``at`` a path, and return the mounts for it.

    A check compares its code with the branch ``against``, from ``merge_base`` on.
    """
    own = {f"refs/heads/{branch}": commit} | ({MERGE_BASE: merge_base} if merge_base else {})
    if trusted:
        given = users_refs(workspace)
        mounts = history_mounts(workspace.git_dir / "objects", _GUEST_OBJECTS)
    else:
        given = refs_within(workspace, commit, against, git_dir.with_name(f"{git_dir.name}.tags"))
        tips = [*own.values(), *given.tips.values()]
        mounts = [Mount(source=_pack_reachable(workspace, tips, git_dir), target=_GUEST_OBJECTS)]
    borrows = [mount.target for mount in mounts]
    write_git_dir(git_dir, workspace.source, borrows=borrows, head=f"ref: refs/heads/{branch}")
    (git_dir / "hooks").mkdir(exist_ok=True)
    Refs(given.tips | own, given.symbolic).write(git_dir)
    if lfs := LfsStore.of(workspace.source):
        filled = lfs.fill(workspace.staging.on(tree, index))
        mounts.append(guest_lfs.give_content(lfs, filled, git_dir, trusted=trusted))
    copy_index(index, git_dir)
    mounts += give_submodule_gits(tree, index, git_dir, trusted=trusted)
    # This path exists only in the guest. So until the worktree is handed back, no git or editor on the host
    # can work in it, and none can be led to run what the guest put there.
    files = GuestTree(tree)
    files.write(".git", POINTER)
    if files.exists(".GIT"):  # otherwise the guest would commit a file under its old spelling and its new one
        with (git_dir / "config").open("a") as config:
            config.write("[core]\n\tignoreCase = true\n")
    pointer = git_dir.with_name(f"{git_dir.name}.pointer")
    pointer.write_bytes(POINTER)
    return [
        *{mount.target: mount for mount in mounts}.values(),  # submodules may borrow from one folder
        Mount(source=git_dir, target=GUEST_GIT, writable=True),
        Mount(source=pointer, target=f"{at}/.git"),
    ]


def add_unshared_objects(workspace: Workspace, git_dir: Path, commit: str, base: str) -> None:
    """For a commit of the staging repository, which the history that a trusted guest borrows does not hold."""
    options = ("--quiet", "--revs", "--local", *workspace.pack_options)
    workspace.staging.run("pack-objects", *options, git_dir / "objects/pack/pack", stdin=lines([commit, f"^{base}"]))


def _pack_reachable(workspace: Workspace, tips: list[str], git_dir: Path) -> Path:
    """Only what these reach: not the user's other branches, and not their stashes."""
    folder = git_dir.with_name(f"{git_dir.name}.objects")
    prefix = private_folder(folder / "pack") / "pack"
    workspace.staging.run("pack-objects", "--quiet", "--revs", *workspace.pack_options, prefix, stdin=lines(tips))
    return folder


def guard_git_metadata(workspace: Workspace, at: str, *, trusted: bool) -> list[Mount]:
    """For a folder that is edited in place: every `.git` in it, read-only, and without the user's config."""
    empty = private_folder(workspace.paths.private / "masks/empty")
    blank = empty.with_name("blank")
    blank.write_bytes(b"")
    mounts = []
    for entry in workspace.files.walk(enter=lambda folder: not is_dot_git(folder.name)):
        if not is_dot_git(entry.name) or entry.is_link:
            continue
        path = workspace.tree / entry.path
        target = f"{at}/{entry.path}"
        if not trusted:  # history holds more than the folder does
            mounts.append(Mount(source=empty if entry.is_folder else blank, target=target))
        elif entry.is_folder:
            mounts += _without_config(workspace, path, target)
        else:
            mounts.append(Mount(source=path, target=target))
    if trusted and workspace.source.git_dir and workspace.files.is_file(".git"):
        common = Repository.find(workspace.tree).common_dir
        mounts += _without_config(workspace, common, str(common))
    return mounts


def _without_config(workspace: Workspace, git_dir: Path, target: str) -> list[Mount]:
    """A repository's config often holds a token in a remote's URL. The guest gets only what git needs to read it."""
    mounts = [Mount(source=git_dir, target=target)]
    files = GuestTree(git_dir)
    for config in ("config", *(f"{module.path}/config" for module in files.entries("modules"))):
        if files.is_file(config):
            options = ("--file", git_dir / config, "--no-includes", "--list", "-z")
            listing = Git(Path("/")).fields("config", *options)
            kept = [re.fullmatch(_NEEDED_CONFIG, entry) for entry in listing]
            mask = workspace.paths.private / "masks" / str(len(os.listdir(workspace.paths.private / "masks")))
            mask.write_text("".join(f"[{match[1]}]\n\t{match[2]} = {match[3]}\n" for match in kept if match))
            mounts.append(Mount(source=mask, target=f"{target}/{config}"))
    return mounts


_NEEDED_CONFIG = (
    r"(core|extensions)\.(repositoryformatversion|bare|filemode|worktree|sparsecheckout\w*|objectformat|refstorage"
    r"|worktreeconfig)\n([\w./-]+)"
)
