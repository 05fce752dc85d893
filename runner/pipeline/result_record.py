"""What the record and the evidence tell of a result: its files, their flags, and the patch."""

import os
from collections.abc import Iterator, Mapping

from runner.models import FlaggedFile
from runner.pipeline.context import Run
from runner.store.logs import CappedLog
from runner.text import counted, some_of, storable
from runner.units import MIB
from runner.workspace import result
from runner.workspace.checkout import submodule_state
from runner.workspace.filters import filters_of
from runner.workspace.risky_changes import flag_changes, flag_filtered, in_reading_order
from runner.workspace.snapshot import Change, Snapshot

_PATCH_LIMIT = 64 * MIB


def describe(run: Run, built: result.Built, changed: Mapping[str, Change], kept_elsewhere: Mapping[str, str]) -> None:
    """``kept_elsewhere`` has the paths whose work is neither in the result nor in the tree, each with the reason."""
    workspace, record, ledger = run.workspace, run.record, run.ledger
    record.changed_files = [storable(path) for path in changed]
    record.setup_changed_files = [storable(path) for path in built.left_out]
    if built.left_out:
        run.warn(f"{counted(len(built.left_out), 'file')} that only set-up changed left out: {some_of(built.left_out)}")
    unsaved = built.snapshot.unsaved | _nested_histories(run, built.snapshot, changed)
    ledger.unsaved = list(unsaved)
    ledger.edited_submodules = [
        path for path, before in ledger.submodules.items() if submodule_state(workspace.tree, path) != before
    ]
    flagged = flag_changes(changed, run.settings.protect, run.plan.source.hooks_path)
    flagged += [
        FlaggedFile(path=storable(path), kind="not_saved", reason=reason)
        for path, reason in (*unsaved.items(), *kept_elsewhere.items())
    ]
    flagged += [
        FlaggedFile(path=storable(path), kind="submodule", reason="edits inside it are not in the result: see kept_dir")
        for path in ledger.edited_submodules
    ]
    if workspace.in_place:
        flagged += _new_git_directories(run, built.snapshot)
    else:
        flagged += flag_filtered(_filters(run, changed))
        if nested := built.snapshot.nested:
            run.warn(f"nested repositories are saved as plain files, where not ignored: {some_of(nested)}")
    record.flagged_files = in_reading_order(flagged)
    _write_patch(run, built.commit)


def _nested_histories(run: Run, snapshot: Snapshot, changed: Mapping[str, Change]) -> dict[str, str]:
    """Where the result takes a nested repository's files, it cannot take what was committed or staged there."""
    files = run.workspace.files
    return {
        path: "the files of this nested repository are saved, but not its history"
        for path in ([] if run.workspace.in_place else snapshot.dot_gits)
        if any(name.startswith(f"{os.path.dirname(path)}/") for name in changed)
        and any(entry.is_file for entry in files.walk(f"{path}/objects"))
    }


def _new_git_directories(run: Run, snapshot: Snapshot) -> Iterator[FlaggedFile]:
    guarded = {mount.target for mount in run.record.sandboxes[0].mounts}
    for path in map(storable, [*([".git"] if run.workspace.files.exists(".git") else []), *snapshot.dot_gits]):
        if f"{run.ledger.guest_workspace}/{path}" not in guarded:
            reason = "the guest made this git directory, and git obeys its config"
            yield FlaggedFile(path=path, kind="runs_on_host", reason=reason)


def _filters(run: Run, changed: Mapping[str, Change]) -> dict[str, str]:
    """By the base's attributes too, since a guest can take a pattern out."""
    workspace = run.workspace
    base_index = workspace.base_index
    if changed and run.base != run.start:
        base_index = workspace.staging_dir / "first-base.index"
        for stale in workspace.staging_dir.glob(f"{base_index.name}*"):
            stale.unlink()
        workspace.staging.on(workspace.tree, base_index).run("read-tree", "--no-sparse-checkout", run.base)
    attributes_changed = any(os.path.basename(path) == ".gitattributes" for path in changed)
    return filters_of(workspace, changed, *([workspace.final_index] if attributes_changed else []), base_index)


def _write_patch(run: Run, commit: str) -> None:
    with CappedLog(run.log("result.patch"), _PATCH_LIMIT) as patch:
        result.write_patch(run.workspace, run.base, commit, patch.write)
    with run.log("result.patch").open("rb") as stream:
        if run.secrets.hidden_values().found_in_stream(stream):
            run.warn("the result holds a secret value from --env or .worktreeinclude; take it out before you push")
    if patch.cut:
        run.warn("result.patch is truncated; the branch holds the whole result")
