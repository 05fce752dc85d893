"""Phase: saving the guest's work. Nothing reaches the user's repository before it has been searched for the login."""

import os

from runner.files import private_folder, replacing
from runner.guest_tree import GuestTree
from runner.lifecycle import evidence
from runner.lifecycle.context import Run
from runner.models import FlaggedFile
from runner.store.logs import CappedLog
from runner.text import counted, one_line, some_of, storable
from runner.units import MIB
from runner.workspace import included, overlays, result
from runner.workspace.checkout import submodule_state
from runner.workspace.flags import flag_changes, in_reading_order
from runner.workspace.git import GitError
from runner.workspace.guest_history import History, take_history
from runner.workspace.hand_back import is_ours
from runner.workspace.loose_files import files_with_secrets
from runner.workspace.snapshot import changes

_PATCH_LIMIT = 64 * MIB


def save(run: Run) -> None:
    ledger, workspace = run.ledger, run.workspace
    if ledger.saved or not ledger.agent_started or ledger.leak or ledger.abandoned:
        return
    run.enter("save")
    if not is_ours(workspace):
        ledger.doubt = f"{workspace.tree} is no longer this run's worktree"
        return
    if not (ledger.built and _adopt_branch(run, ledger.built)):
        overlays.surface(workspace.tree, ledger.overlays)
        history = _history(run)
        built = _build(run, history)
        others = result.unmerged_refs(workspace, history, built.commit)
        if result.holds_secret(workspace, [built.commit], run.start, run.secrets):
            ledger.leak, run.record.worktree = "the agent's work, which stays in quarantine", None
            run.note("result.quarantined")
            return
        _describe(run, built)
        _bundle(run, others)
        ledger.built = built.commit
        run.note("result.built")
        result.deliver(workspace, built.commit, run.start)
        branch = result.point_branch(
            workspace, _branch(run), built.commit, run.record.result_commit, trusted=run.plan.trusted
        )
        if branch != _branch(run):
            run.warn(f"the branch {ledger.branch} was taken meanwhile, so the result is on {branch}")
        run.record.branch = branch
    run.record.result_commit = run.record.attempts[-1].result_commit = ledger.built
    if workspace.in_place:
        run.record.branch = None  # it exists only in the runner's own git directory
    ledger.leak = ledger.leak or ledger.bundle_leak or _leak_elsewhere(run)
    ledger.saved = True
    run.note("result.saved")


def _adopt_branch(run: Run, commit: str) -> bool:
    """Whether an earlier try had already made the branch."""
    if result.branch_tip(run.workspace, _branch(run)) != commit:
        return False
    run.record.branch = _branch(run)
    return True


def _branch(run: Run) -> str:
    return run.record.branch or run.ledger.branch


def _history(run: Run) -> History:
    workspace = run.workspace
    if workspace.in_place or run.ledger.squash:
        return History(run.start)
    try:
        history = take_history(workspace, run.start, run.ledger.branch)
    except GitError as error:
        run.ledger.keep_guest_git = True
        cause = one_line(run.secrets.redact_text(error.message))
        run.warn(f"the guest's commits are damaged or unsafe, so its files are saved as one commit ({cause})")
        return History(run.start)
    tips = {"HEAD": history.head, **history.others}
    if tainted := [name for name, tip in tips.items() if included.were_committed(workspace, tip, run.start)]:
        run.ledger.keep_guest_git = True
        run.warn(f"the guest committed a file from .worktreeinclude, so these are only in kept_dir: {some_of(tainted)}")
    others = {name: tip for name, tip in history.others.items() if name not in tainted}
    return History(run.start if "HEAD" in tainted else history.head, others)


def _build(run: Run, history: History) -> result.Built:
    subject = one_line(run.plan.task.partition("\n")[0], 72)
    return result.build_result(
        run.workspace,
        base=run.start,
        head=history.head,
        after_setup=run.ledger.after_setup,
        submodules=run.ledger.submodules,
        overlaid=run.ledger.overlays,
        message=f"{subject}\n\nSandboxed-Run: {run.id}\n",
    )


def _describe(run: Run, built: result.Built) -> None:
    workspace, record, ledger, snapshot = run.workspace, run.record, run.ledger, built.snapshot
    changed = changes(workspace.vault, run.base, built.commit)
    record.changed_files = [storable(path) for path in changed]
    record.setup_changed_files = [storable(path) for path in built.left_out]
    if built.left_out:
        run.warn(f"{counted(len(built.left_out), 'file')} that only set-up changed left out: {some_of(built.left_out)}")
    ledger.unsaved = list(snapshot.unsaved)
    ledger.edited_submodules = [
        path for path, before in ledger.submodules.items() if submodule_state(workspace.tree, path) != before
    ]
    flagged = flag_changes(changed, run.settings.protect, run.plan.source.hooks_path)
    flagged += [
        FlaggedFile(path=storable(path), kind="not_saved", reason=why) for path, why in snapshot.unsaved.items()
    ]
    flagged += [
        FlaggedFile(path=storable(path), kind="submodule", reason="edits inside it are not in the result: see kept_dir")
        for path in ledger.edited_submodules
    ]
    if workspace.in_place:
        reason = "the guest made this git directory, and git obeys its config"
        made = [f"{folder}/.git".removeprefix("./") for folder in (".", *snapshot.nested)]
        guarded = {mount.target for mount in record.sandboxes[0].mounts}
        flagged += [
            FlaggedFile(path=storable(path), kind="runs_on_host", reason=reason)
            for path in made
            if workspace.files.exists(path) and storable(f"{ledger.guest_workspace}/{path}") not in guarded
        ]
    elif snapshot.nested:
        run.warn(f"nested repositories are saved as plain files, where not ignored: {some_of(snapshot.nested)}")
    record.flagged_files = in_reading_order(flagged)
    with CappedLog(run.log("result.patch"), _PATCH_LIMIT) as patch:
        result.write_patch(workspace, run.base, built.commit, patch.write)
    with run.log("result.patch").open("rb") as stream:
        if run.secrets.hidden_values().found_in_stream(stream):
            run.warn("the result holds a secret value from --env or .worktreeinclude; take it out before you push")
    if patch.cut:
        run.warn("result.patch is truncated; the branch holds the whole result")


def _bundle(run: Run, others: dict[str, str]) -> None:
    if not others:
        return
    tips, names = list(others.values()), os.fsencode("\n".join(others))
    if run.secrets.found_in(names) or result.holds_secret(run.workspace, tips, run.start, run.secrets):
        run.ledger.bundle_leak = "the guest's other branches or stashes, which stay in quarantine"
        return
    try:
        with replacing(run.paths.evidence / "guest-refs.bundle") as bundle:
            result.write_bundle(run.workspace, others, run.start, bundle.write)
    except GitError as error:
        if "empty bundle" not in error.message:  # refs to commits that the base has already
            raise
        return
    run.record.bundled_refs = [storable(name) for name in others]
    run.warn(f"the guest's other branches and stashes are in guest-refs.bundle: {some_of(list(others))}")


def _leak_elsewhere(run: Run) -> str | None:
    copy = run.ledger.login
    if not copy or copy.crossed_at is None or run.ledger.redacted:
        return None
    if found := next(files_with_secrets(run.workspace.files, copy.crossed_at, run.secrets), None):
        return f"{run.secrets.redact_text(found.path)}, a file that is in no commit"
    return evidence.log_with_secret(run)


def keep_guest_git(run: Run) -> None:
    """Its objects may be all that is left of some commits. Its config and hooks are of no use, and unsafe."""
    private = GuestTree(run.paths.private, unlock=True)
    guest_git = run.workspace.guest_git_dir.name
    if run.ledger.keep_guest_git and private.is_folder(guest_git):
        for name in ("config", "hooks", "commondir"):
            run.workspace.guest_git_files.remove(name)
        private.move(guest_git, GuestTree(private_folder(run.paths.kept)), "guest-git")
