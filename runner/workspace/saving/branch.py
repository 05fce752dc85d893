"""Bringing a result that is known to be clean to the repository. Every step can be repeated, also after a power cut."""

from runner.errors import RunnerError
from runner.files import remove_tree
from runner.guest_tree import GuestTree
from runner.workspace.git import GitError
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.fsck import write_pack
from runner.workspace.saving.result import branch_tip
from runner.workspace.user_repo.provenance import UNTRUSTED_MARK, result_entry
from runner.workspace.worktree.status import is_checked_out


def deliver(workspace: Workspace, commit: str, base: str) -> None:
    """What the guest added has passed fsck by now. Here it would also judge the base's own files, and for good."""
    if commit != base:
        folder = workspace.paths.private / "transfer"
        pack = write_pack(workspace.staging, [commit, f"^{base}"], folder, *workspace.pack_options)
        workspace.git.run("index-pack", "--stdin", stdin=pack)
        remove_tree(pack.parent)


def point_branch(workspace: Workspace, name: str, commit: str, earlier_attempt: str | None, *, trusted: bool) -> str:
    """Moves no branch but the run's own, untouched. If somebody has taken it, the run's id makes another name."""
    is_ours = earlier_attempt and not is_checked_out(workspace.git, name, apart_from=workspace.tree)
    expected = {name: earlier_attempt} if is_ours else {}
    failure = None
    for branch in _names(workspace, name, commit):
        try:
            _update(workspace, branch, commit, expected.get(branch) or "", trusted)
        except GitError as error:
            if branch_tip(workspace, branch) != commit:
                failure = failure or error
                continue
        _keep_mark(workspace, branch, commit, trusted)
        return branch
    raise RunnerError("git_failed", f"the branch {name} could not be made: {failure}")


def adopt_branch(workspace: Workspace, name: str, commit: str, base: str, *, trusted: bool) -> str | None:
    """The branch that an earlier try made for ``commit``, made whole again. What it only began is cleared away."""
    refs = GuestTree(workspace.git_dir.resolve())
    for branch in _names(workspace, name, commit):
        path = f"refs/heads/{branch}"
        if refs.read(f"{path}.lock", 128) in (b"", f"{commit}\n".encode()):
            refs.remove(f"{path}.lock")
        if refs.read(path, 1) == b"":
            refs.remove(path)
        if branch_tip(workspace, branch) == commit:
            deliver(workspace, commit, base)
            _keep_mark(workspace, branch, commit, trusted)
            return branch
    return None


def _names(workspace: Workspace, name: str, commit: str) -> tuple[str, str]:
    return name, f"{name.replace('/', '-')}-{workspace.paths.id}-{commit[:6]}"


def _update(workspace: Workspace, branch: str, commit: str, expected: str, trusted: bool) -> None:
    message = result_entry(workspace.paths.id, trusted=trusted)
    workspace.git.run("update-ref", "--create-reflog", "-m", message, f"refs/heads/{branch}", commit, expected)


def _keep_mark(workspace: Workspace, branch: str, commit: str, trusted: bool) -> None:
    """Git syncs a ref, but not its reflog."""
    if trusted:
        return
    ref = f"refs/heads/{branch}"
    reflog = workspace.git.attempt("log", "--walk-reflogs", "--no-show-signature", "--format=%gs", ref, "--") or ""
    if not any(entry.startswith(UNTRUSTED_MARK) for entry in reflog.split("\n")):
        # Git logs nothing for an update that changes nothing.
        workspace.git.run("update-ref", "-d", ref, commit)
        _update(workspace, branch, commit, "", trusted)
