"""Files that go in, read-only, and files that come out, as data."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from runner.errors import Refusal, UsageError, describe
from runner.guest_tree import Entry, GuestTree
from runner.preflight import grants
from runner.sandbox.protocol import GUEST_SUPPORT, Mount
from runner.store.home import Home
from runner.text import some_of, storable

_GUEST_FILES = f"{GUEST_SUPPORT}/given"
_MOST_COLLECTED = 10_000
_LONGEST_PATH = 4096


def input_mounts(files: Sequence[Path], snippet_name: str, home: Home) -> list[Mount]:
    names = [snippet_name, *(path.name for path in files)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        message = f"--file: the working folder would have two files called {twice}"
        raise UsageError("bad_option", message, "rename one, or give it with --ro")
    return [Mount(grants.check_shared(path, "--file", home), f"{_GUEST_FILES}/{path.name}") for path in files]


def link_inputs(mounts: Sequence[Mount], scratch: Path) -> None:
    """Links, since not every back end can mount a file inside another mount."""
    for mount in mounts:
        (scratch / os.path.basename(mount.target)).symlink_to(mount.target)


def check_output_folder(out: Path) -> None:
    """The snippet chooses the names. In a folder that is in use, it could replace a file or plant a hook."""
    nearest = next(folder for folder in (out, *out.parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        raise Refusal("bad_output", f"--out {out}: {nearest} is not a folder that you can write", "name another")
    if nearest == out and os.listdir(out):
        raise Refusal("bad_output", f"--out {out} is not empty", "name a new or an empty folder")


def collect(scratch: Path, out: Path, own: Sequence[str], most_bytes: int) -> tuple[list[str], list[str]]:
    """Copy the regular files, once the guest is gone. Return their names, and warnings about the rest.

    ``own`` names the snippet's file and then the links to its inputs, which are left out.
    """
    snippet, *inputs = own
    copied: list[str] = []
    skipped: dict[str, list[str]] = {}
    tree = GuestTree(scratch, unlock=True)
    for entry in tree.walk(enter=has_usable_path):
        name = entry.path
        if (entry.is_folder and has_usable_path(entry)) or name == snippet or (name in inputs and entry.is_link):
            continue
        try:
            # By its length and not by its blocks, since a sparse file or a hard link is copied in full.
            size = entry.stat.st_size
            if not has_usable_path(entry):
                cause = "its path is too long"
            elif not entry.is_file:
                cause = "not a regular file"
            elif any(part.lower() == ".git" for part in name.split("/")):
                cause = "git would obey it"
            elif size > most_bytes or len(copied) >= _MOST_COLLECTED:
                cause = f"past the disk limit or {_MOST_COLLECTED:,} files"
            else:
                _copy(tree, name, out / name)
                copied.append(storable(name))
                most_bytes -= size
                continue
        except OSError as error:
            cause = error.strerror or describe(error)
        skipped.setdefault(cause, []).append(name)
    return sorted(copied), [f"not collected ({cause}): {some_of(sorted(names))}" for cause, names in skipped.items()]


def has_usable_path(entry: Entry) -> bool:
    return len(entry.path) < _LONGEST_PATH


def _copy(tree: GuestTree, name: str, destination: Path) -> None:
    for folder in reversed(destination.parents):  # `parents=True` recurses, and a guest chooses the depth
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
    with tree.open(name) as stream, destination.open("xb") as copy:
        try:
            shutil.copyfileobj(stream, copy)
            copy.flush()
        except BaseException:
            destination.unlink()  # a part would pass for the whole
            raise
