"""What a guest sees of git: a directory of its own, and the history read-only."""

import os
import re
import shutil
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.sandbox.protocol import GUEST_SUPPORT, Mount
from runner.workspace.git import Git, lines
from runner.workspace.private_git import borrowed_object_folders, write_git_dir, write_refs
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.path_rules import is_dot_git
from runner.workspace.user_repo.repository import Repository

GUEST_GIT = f"{GUEST_SUPPORT}/git"
_GUEST_OBJECTS = f"{GUEST_SUPPORT}/objects"
POINTER = f"gitdir: {GUEST_GIT}\n".encode()


def host_tags(workspace: Workspace) -> dict[str, str]:
    """Builds that take their version from `git describe` need these."""
    listing = workspace.git.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/tags")
    return dict(line.split(" ") for line in listing.split("\n") if line)


def give_private_git(
    workspace: Workspace, *, tree: Path, at: str, index: Path, git_dir: Path, branch: str, commit: str, trusted: bool
) -> list[Mount]:
    """Make git work in ``tree``, which the guest sees ``at`` a path, and return the mounts for it."""
    objects = workspace.git_dir / "objects"
    if trusted:
        history = [Mount(source=objects.resolve(), target=_GUEST_OBJECTS)]
        history += [Mount(source=folder, target=str(folder)) for folder in borrowed_object_folders(objects)]
    else:
        history = [Mount(source=_pack_reachable(workspace, commit, git_dir), target=_GUEST_OBJECTS)]
    write_git_dir(
        git_dir, workspace.source, borrows=[mount.target for mount in history], head=f"ref: refs/heads/{branch}"
    )
    write_refs(git_dir, {**(host_tags(workspace) if trusted else {}), f"refs/heads/{branch}": commit})
    shutil.copy2(index, git_dir / "index")
    # This path exists only in the guest. So until the worktree is handed back, no git or editor on the host
    # can work in it, and none can be led to run what the guest put there.
    files = GuestTree(tree)
    files.write(".git", POINTER)
    with (git_dir / "config").open("a") as config:
        # The index was written under another user id. Otherwise the guest's git would read every file again.
        config.write("[core]\n\tcheckStat = minimal\n")
        if files.exists(".GIT"):  # otherwise it would commit a file under its old spelling and its new one
            config.write("\tignoreCase = true\n")
    pointer = git_dir.with_name(f"{git_dir.name}.pointer")
    pointer.write_bytes(POINTER)
    return [
        *history,
        Mount(source=git_dir, target=GUEST_GIT, writable=True),
        Mount(source=pointer, target=f"{at}/.git"),
    ]


def add_unshared_objects(workspace: Workspace, git_dir: Path, commit: str, base: str) -> None:
    """For a commit of the staging repository, which the history that a trusted guest borrows does not hold."""
    lenient = ["--missing=allow-any"] if workspace.source.partial else []
    options = ("--quiet", "--revs", "--local", *lenient)
    workspace.staging.run("pack-objects", *options, git_dir / "objects/pack/pack", stdin=lines([commit, f"^{base}"]))


def _pack_reachable(workspace: Workspace, commit: str, git_dir: Path) -> Path:
    """Only what the commit reaches: not the user's other branches, and not their stashes."""
    folder = git_dir.with_name(f"{git_dir.name}.objects")
    lenient = ["--missing=allow-any"] if workspace.source.partial else []
    prefix = private_folder(folder / "pack") / "pack"
    workspace.staging.run("pack-objects", "--quiet", "--revs", *lenient, prefix, stdin=lines([commit]))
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
