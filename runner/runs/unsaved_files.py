"""Keeping an abandoned run's files for the user, as plain files that hold no login."""

from runner.credentials.secrets import Secrets
from runner.errors import describe
from runner.guest_tree import GuestTree
from runner.pipeline.phases.save.other_work import kept_files, move_to_kept
from runner.workspace.guest import guest_git
from runner.workspace.guest.secret_scan import scrub
from runner.workspace.run_workspace import Workspace

_OVERLAY_CHANGES = "*-agent-*/overlays/*/upper"


def keep_unsaved(workspace: Workspace, secrets: Secrets | None, *, with_git: bool) -> list[str]:
    """Return warnings. With no ``secrets`` a guest may still run, so its files are moved, but not read."""
    paths = workspace.paths
    worktree = GuestTree(paths.worktree, unlock=True)
    uppers = [GuestTree(upper, unlock=True) for upper in sorted(paths.private.glob(_OVERLAY_CHANGES))]
    uppers = [upper for upper in uppers if any(upper.entries())]
    warnings = []
    if secrets is None:
        warnings.append("the kept files were not searched, and may hold your login")
    else:
        try:
            for files in (worktree, *uppers):
                _disarm(files)
                scrub(files, 0, secrets)
            if with_git and guest_git.holds_secret(workspace, secrets):
                with_git = False
                warnings.append("the guest's own commits held your login, and are dropped")
        except OSError as error:
            warnings.append(f"the kept files may hold your login: {describe(error)}")
    if worktree.is_folder("."):
        _move(worktree, kept_files(paths), "abandoned")
    for number, upper in enumerate(uppers):
        _move(upper, kept_files(paths), f"setup-folders/{number}")
    move_to_kept(workspace, keep_guest_git=with_git)
    return warnings


def _disarm(files: GuestTree) -> None:
    """So that no shell prompt or editor takes a kept folder for a repository, and obeys its config."""
    entries = files.walk(enter=lambda entry: entry.name.lower() != ".git")
    for entry in [entry for entry in entries if entry.name.lower() == ".git"]:
        new_path = f"{entry.path.removesuffix(entry.name)}dot-git"
        while files.exists(new_path):
            new_path += "~"
        files.move(entry.path, files, new_path)


def _move(files: GuestTree, kept: GuestTree, name: str) -> None:
    while kept.exists(name):  # an earlier try got this far
        name += "~"
    GuestTree(files.root.parent, unlock=True).move(files.root.name, kept, name)
