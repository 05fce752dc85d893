"""One walk over a stopped guest's files, which makes them safe for git to read and notes what git would not say."""

import stat
from dataclasses import dataclass, field

from runner.guest_tree import Entry, GuestTree
from runner.workspace.saving.path_rules import PATH_MAX, folded, is_dot_git, is_too_long

_READ_BY_GIT = (".gitignore", ".gitattributes", ".gitmodules")


@dataclass
class FileScan:
    files: dict[str, Entry] = field(default_factory=dict)
    """Files and links, spelled as the disk lists them, apart from those that the next two cover."""
    dot_gits: list[Entry] = field(default_factory=list)
    """Whatever is named `.git` in any spelling, but for the tree's own."""
    too_long: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    all_entries: list[Entry] | None = None
    """All that a walk of the whole tree would find now, unless the scan has stayed out of a folder."""


def scan_files(files: GuestTree) -> FileScan:
    """In a folder that is the user's own, only special files that git would wait on are removed."""
    all_entries: list[Entry] = []
    found = FileScan(all_entries=all_entries)
    own_pointer = own_dot_git(files)
    skipped: str | None = None  # the folder whose content is of no use to git

    def enter(folder: Entry) -> bool:
        if len(folder.path) < PATH_MAX and (files.unlock or folder.name != ".git"):
            return True
        found.all_entries = None
        return False

    for entry in files.walk(enter=enter):
        all_entries.append(entry)
        if skipped and not entry.path.startswith(skipped):
            skipped = None
        if entry.is_special:
            # It holds no data, and git would wait for ever on a FIFO that is named like one of its files.
            if files.unlock or folded(entry.name) in _READ_BY_GIT:
                files.remove(entry.path)
                all_entries.pop()
                if not skipped:
                    found.removed.append(entry.path)
        elif skipped:
            continue
        elif is_dot_git(entry.name):
            skipped = f"{entry.path}/"
            if entry.path != own_pointer:
                found.dot_gits.append(entry)
        elif is_too_long(entry.path):
            skipped = f"{entry.path}/"
            found.too_long.append(entry.path)
        elif not entry.is_folder:
            found.files[entry.path] = entry
            if files.unlock and not entry.stat.st_mode & stat.S_IRUSR:
                files.grant(entry.path, stat.S_IRUSR)
    return found


def own_dot_git(files: GuestTree) -> str | None:
    """How the disk spells the entry that git finds as the root's `.git`."""
    if not files.exists(".git"):
        return None
    spellings = [entry.name for entry in files.entries() if is_dot_git(entry.name)]
    return ".git" if ".git" in spellings else next(iter(spellings), None)
