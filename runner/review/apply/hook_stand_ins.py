"""Running the user's hooks in the temporary copy of the checkout, so that they take the copy for the repository.

Git can turn off all hooks, but not one. So it gets stand-ins, which call those that may run.
"""

import os
import re
import secrets
import shlex
from collections.abc import Collection
from pathlib import Path

from runner.errors import RunnerError
from runner.guest_tree import GuestTree
from runner.review.apply.temporary_checkout import TemporaryCheckout
from runner.units import MIB


def write_stand_ins(folder: Path, names: Collection[str], hooks: Path, tree: TemporaryCheckout) -> None:
    """Into ``folder``, for the user's ``hooks`` with these names."""
    folder.mkdir(parents=True)
    if tree.has_files:
        hooks = _copy_hooks(hooks, tree)
    for name in names:
        script = ["#!/bin/sh", f'exec {shlex.quote(str(hooks / name))} "$@"\n']
        if _leads_to_checkout(hooks / name, tree):
            script.insert(1, _binding_to(tree))
        (folder / name).write_bytes(os.fsencode("\n".join(script)))
        (folder / name).chmod(0o700)
    if not all(os.access(stand_in, os.X_OK) for stand_in in folder.iterdir()):  # git would pass over them
        message = f"your hooks cannot run, since {folder} is on a disk that is mounted noexec"
        raise RunnerError("commit_failed", message, "set RUNNER_HOME to another folder, or pass --no-hooks")


def _copy_hooks(hooks: Path, tree: TemporaryCheckout) -> Path:
    """Copy a folder of hooks that is in the checkout to the same depth here, under a name that no result writes to.

    A hook that finds the root from its own path then stays in the copy, whether or not it resolves links.
    """
    root = tree.checkout.root
    named = Path(os.path.normpath(hooks.parent if hooks.name == "_" else hooks))  # husky's scripts look one up
    real = named.resolve()
    name = f".hooks-{secrets.token_hex(8)}"
    target = real
    if copy := _beside(real, name, tree):
        tree.checkout.copy(str(real.relative_to(root)), tree.files, copy)
        _redirect_links(real, copy, tree)
        target = tree.files.root / copy
    if link := _beside(named, f"{name}-link", tree):
        tree.files.make_link(link, str(target))
        target = tree.files.root / link
    tree.exclude([path for path in (copy, link) if path])
    return target / os.path.relpath(hooks, named)


def _beside(folder: Path, name: str, tree: TemporaryCheckout) -> str | None:
    """The path in the copy that lies beside this folder of the checkout."""
    if not folder.parent.is_relative_to(tree.checkout.root):
        return None
    parent = folder.parent.relative_to(tree.checkout.root)
    return str(parent / name) if tree.files.is_folder(str(parent)) else None


def _redirect_links(original: Path, copy: str, tree: TemporaryCheckout) -> None:
    for entry in [entry for entry in tree.files.walk(copy) if entry.is_link]:
        target = Path(os.path.realpath(original / os.path.relpath(entry.path, copy)))
        if target.is_relative_to(original):
            target = tree.files.root / copy / target.relative_to(original)
        tree.files.remove(entry.path)
        tree.files.make_link(entry.path, str(_version_to_run(target, tree)))


def _version_to_run(script: Path, tree: TemporaryCheckout) -> Path:
    """The copy's, unless the result writes near it: a script may load whatever lies beside it."""
    if not script.is_relative_to(tree.checkout.root):
        return script
    path = script.relative_to(tree.checkout.root)
    is_safe = str(path.parent) not in tree.written_folders and tree.files.is_file(str(path))
    return tree.files.root / path if is_safe else script


def _leads_to_checkout(hook: Path, tree: TemporaryCheckout) -> bool:
    """Whether it may change folder to the user's own checkout, by its real path or by naming it."""
    repository = tree.repository
    real = hook.resolve()
    is_linked_worktree = repository.git_dir != repository.common_dir  # whose hooks lie in another checkout
    text = GuestTree(real.parent).read(real.name, MIB) or b""
    return is_linked_worktree or real.is_relative_to(repository.root) or _names_folder(text, repository.root)


def _names_folder(text: bytes, root: Path) -> bool:
    """The root as a whole word, or a folder in it to change to. A path such as ROOT/.venv/bin/python leads nowhere."""
    path = re.escape(bytes(root))
    whole_word = rb"(?<![\w./])" + path + rb"""/?(?![^\s"'`;&|)}])"""
    changed_to = rb"""(\bcd|\bpushd|\s-C)\s+(--\s+)?["']?""" + path + b"/"
    return bool(re.search(whole_word, text) or re.search(changed_to, text))


def _binding_to(tree: TemporaryCheckout) -> str:
    """Not for every hook: under these, tests that make repositories of their own would work on the copy instead."""
    paths = {"GIT_DIR": tree.git_dir, "GIT_WORK_TREE": tree.files.root, "GIT_INDEX_FILE": tree.git_dir / "index"}
    return shlex.join(["export", *(f"{name}={path}" for name, path in paths.items())])
