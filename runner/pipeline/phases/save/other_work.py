"""What the guest's git directory holds beyond the result: other branches, stashes, and commits that were refused."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.files import private_folder, remove_tree, replacing
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.store.home import RunPaths
from runner.text import some_of, storable
from runner.workspace.git import GitError
from runner.workspace.guest import guest_git
from runner.workspace.guest.guest_history import History
from runner.workspace.guest.guest_lfs import has_own_content
from runner.workspace.guest.guest_submodules import git_dirs_in, git_dirs_with_commits, given_places
from runner.workspace.private_git import write_git_dir
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving import result
from runner.workspace.saving.fsck import refused_among
from runner.workspace.saving.snapshot import changes
from runner.workspace.source import Source

_BUNDLE = "guest-refs.bundle"
_AUTOSTASHES = "autostash"


@dataclass
class OtherWork:
    flags: dict[str, str] = field(default_factory=dict)
    """The paths to flag as not saved, each with the reason."""
    bundled_refs: list[str] = field(default_factory=list)
    keep_guest_git: bool = False
    leak: str | None = None
    """Where it holds the login. Nothing is kept then."""


def keep(context: Context, history: History, commit: str, start: str, *, keep_guest_git: bool) -> OtherWork:
    """``keep_guest_git`` is an earlier attempt's choice, or the result's."""
    remove_tree(context.paths.private / _AUTOSTASHES)
    others = result.unmerged_refs(context.workspace, history, commit, start)
    if leak := _leak(context, history, others, start):
        return OtherWork(keep_guest_git=keep_guest_git, leak=leak)
    bundled = _bundle(context, others, start)
    refused = history.refused | {name: "git cannot put them in a bundle" for name in others if name not in bundled}
    needs_lfs_content = bool(bundled) and has_own_content(context.workspace.guest_git_files)
    work = OtherWork(
        flags=_write_autostashes(context, others),
        bundled_refs=[storable(name) for name in bundled],
        keep_guest_git=keep_guest_git or bool(refused or history.in_submodules or needs_lfs_content),
    )
    if work.keep_guest_git and guest_git.holds_secret(context.workspace, context.secrets):
        work.leak = "the guest's commits that could not be saved"
    elif work.keep_guest_git:
        work.flags[".git"] = "some of what the guest gave to git is not in the result: see guest-git in kept_dir"
        for reason in dict.fromkeys(refused.values()):
            names = some_of([name for name, why in refused.items() if why == reason])
            context.warn(f"commits of the guest's {names} are only in kept_dir, since {reason}; its files are saved")
        if history.in_submodules:
            places = some_of([f"guest-git/{context.secrets.safe_name(place)}" for place in history.in_submodules])
            context.warn(f"commits made inside submodules are only in kept_dir: {places}")
        if needs_lfs_content:
            context.warn(f"the Git LFS content for {_BUNDLE} is only in kept_dir: guest-git/lfs")
    return work


def move_to_kept(workspace: Workspace, *, keep_guest_git: bool) -> None:
    """Move to `kept_dir` what `keep` has chosen."""
    private = GuestTree(workspace.paths.private, unlock=True)
    name = workspace.guest_git_dir.name
    if keep_guest_git and private.is_folder(name):
        _make_safe_to_read(workspace)
        private.move(name, kept_files(workspace.paths), "guest-git")
    if private.is_folder(_AUTOSTASHES):
        private.move(_AUTOSTASHES, kept_files(workspace.paths), "autostash")


def kept_files(paths: RunPaths) -> GuestTree:
    private_folder(paths.kept.parent)
    return GuestTree(private_folder(paths.kept))


def _make_safe_to_read(workspace: Workspace) -> None:
    """The guest's config and hooks are unsafe, and it borrows objects from a path that only the guest had."""
    guest = workspace.guest_git_files
    if not git_dirs_with_commits(guest):
        guest.remove("modules")
    _replace_config(workspace, ".", workspace.source, [workspace.git_dir / "objects"])
    given = given_places(workspace.base_index)
    for place in git_dirs_in(guest):
        if submodule := given.get(place):
            _replace_config(workspace, place, submodule.source, [submodule.objects])
        else:
            _replace_config(workspace, place, Source(kind="scratch", object_format=workspace.source.object_format), [])


def _replace_config(workspace: Workspace, place: str, source: Source, borrows: list[Path]) -> None:
    guest = workspace.guest_git_files
    for name in ("config", "config.worktree", "hooks", "commondir", "objects/info"):
        guest.remove(f"{place}/{name}")
    ours = GuestTree(workspace.paths.private / "kept-git-files")
    with contextlib.suppress(OSError):  # on a full disk, or with a link for `objects`, its files are kept all the same
        write_git_dir(ours.root, source, borrows=borrows, bare=True)
        ours.move("config", guest, f"{place}/config")
        if borrows:
            ours.move("objects/info/alternates", guest, f"{place}/objects/info/alternates")


def _leak(context: Context, history: History, others: dict[str, str], start: str) -> str | None:
    for name in history.names:
        if context.secrets.found_in(os.fsencode(name)):
            return f"the name of the guest's ref {context.secrets.safe_name(name)}"
    if result.holds_secret(context.workspace, list(others.values()), start, context.secrets):
        return "the guest's other branches or stashes"
    return None


def _bundle(context: Context, others: dict[str, str], start: str) -> list[str]:
    """Return the refs that the bundle holds."""
    path = context.paths.evidence / _BUNDLE

    def write(names: Sequence[str]) -> bool:
        try:
            with replacing(path) as bundle:
                result.write_bundle(context.workspace, names, start, bundle.write)
        except GitError:
            return False
        return True

    refused = refused_among(list(others), write)
    accepted = [name for name in others if name not in refused]
    if not accepted or (refused and not write(accepted)):
        return []
    held = set(result.bundled_refs(context.workspace, path))
    bundled = [name for name in others if name in held]
    context.warn(f"the guest's other branches and stashes are in {_BUNDLE}: {some_of(bundled)}")
    return bundled


def _write_autostashes(context: Context, others: dict[str, str]) -> dict[str, str]:
    """The guest never chose to put these edits away, and may well believe that they are in its files."""
    flags: dict[str, str] = {}
    stashes = (stash for name, stash in others.items() if name.startswith(guest_git.AUTOSTASHES))
    for number, stash in enumerate(stashes):
        name = f"{number}.patch"
        with replacing(private_folder(context.paths.private / _AUTOSTASHES) / name) as patch:
            result.write_patch(context.workspace, f"{stash}^", stash, patch.write)
        reason = f"a stopped rebase or merge holds edits to it: see autostash/{name} in kept_dir"
        flags |= dict.fromkeys(changes(context.workspace.staging, f"{stash}^", stash), reason)
    return flags
