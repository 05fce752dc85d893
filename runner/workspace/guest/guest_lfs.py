"""What a guest's git needs in order to keep Git LFS files as they were given."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.sandbox.protocol import GUEST_SUPPORT, Mount
from runner.workspace.lfs import LfsStore, Pointer
from runner.workspace.private_git import GUEST_GIT
from runner.workspace.saving.path_rules import PATH_MAX

# git-lfs looks here too: beside the objects that a repository borrows.
_GUEST_STORE = f"{GUEST_SUPPORT}/lfs/objects"
_FILTER = "lfs_filter.sh"


def give_content(store: LfsStore, pointers: Iterable[Pointer], git_dir: Path, *, trusted: bool) -> Mount:
    """A stranger's code gets only that of ``pointers``."""
    shutil.copyfile(Path(__file__).with_name(_FILTER), git_dir / _FILTER)
    if trusted:
        return Mount(source=store.folder, target=_GUEST_STORE)
    own = GuestTree(private_folder(git_dir.with_name(f"{git_dir.name}.lfs")))
    for pointer in pointers:
        store.copy(pointer, own, pointer.path)
    return Mount(source=own.root, target=_GUEST_STORE)


def has_own_content(guest_git: GuestTree) -> bool:
    """Where git-lfs has taken over from our filter, the guest's commits hold only pointers to what it wrote."""
    entries = guest_git.walk("lfs/objects", enter=lambda folder: len(folder.path) < PATH_MAX)
    return any(entry.is_file for entry in entries)


def name_filter(home: GuestTree) -> None:
    """In the weakest of git's files, where `git lfs install` finds nothing in its way and takes over."""
    command = f"sh {GUEST_GIT}/{_FILTER} {_GUEST_STORE}"
    home.write(
        ".config/git/config", f'[filter "lfs"]\n\tclean = {command} clean\n\tsmudge = {command} smudge\n'.encode()
    )
