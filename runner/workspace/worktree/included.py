"""The untracked files that `.worktreeinclude` names, such as `.env`. Guests get copies, and no result holds one."""

import contextlib
import os
import re
from pathlib import Path

from runner.errors import RunnerError
from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.units import MIB
from runner.workspace.git import lines
from runner.workspace.run_workspace import Workspace

_ASSIGNMENT = re.compile(r"""^\s*(?:export\s+)?(\w+)\s*=\s*["']?([^\s"']+)""", re.MULTILINE)


def copy_from_checkout(workspace: Workspace) -> None:
    """Copy them once, so that every sandbox of the run gets the same."""
    for name, real in workspace.source.included.items():
        with GuestTree(real.parent).open(real.name) as original:
            opened = os.fstat(original.fileno())
            if real.resolve() != real or not os.path.samestat(opened, real.lstat()):
                raise RunnerError("bad_include", f"{real} was replaced after preflight", "start again")
            GuestTree(private_folder(workspace.included)).write(name, original.read(), mode=opened.st_mode & 0o777)


def variables(workspace: Workspace) -> dict[str, str]:
    """The `NAME=value` lines of those that are written like `.env`."""
    texts = (GuestTree(workspace.included).read(name, MIB) or b"" for name in workspace.source.included)
    found = (pair for text in texts for pair in _ASSIGNMENT.findall(os.fsdecode(text)))
    # A plain word, such as "postgres", would be blanked out of every log.
    return {name: value for name, value in found if len(value) >= 16 or not value.isalpha()}


def copy_into(workspace: Workspace, tree: Path) -> None:
    """What the commit itself has at such a path stays."""
    files = GuestTree(tree)
    for name in workspace.source.included:
        if not files.exists(name):
            with contextlib.suppress(NotADirectoryError):  # the commit has a file or a link in place of its folder
                GuestTree(workspace.included).copy(name, files, name)


def remove_unedited(workspace: Workspace, untracked: list[str]) -> None:
    """Remove the copies that the guest left as they were."""
    below = tuple(f"{path}/" for path in untracked)
    for name in (name for name in workspace.source.included if f"{name}/".startswith(below)):
        if not is_edited(workspace, name):
            workspace.files.remove(name)


def is_edited(workspace: Workspace, name: str) -> bool:
    original = (workspace.included / name).read_bytes()
    return workspace.files.exists(name) and workspace.files.read(name, len(original) + 1) != original


def were_committed(workspace: Workspace, tip: str, base: str) -> bool:
    paths = [f":(literal){name}" for name in workspace.source.included]
    if not paths or tip == base:
        return False
    options = ("--full-history", "--max-count=1", "--stdin")
    return bool(workspace.staging.run("rev-list", *options, "--", *paths, stdin=lines([tip, f"^{base}"])))
