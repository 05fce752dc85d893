"""What the record and the evidence tell of a result: its files, their flags, and the patch."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from runner.models import FlaggedFile
from runner.pipeline.context import Context
from runner.pipeline.phases.workspace import Checkout
from runner.store.logs import CappedLog
from runner.text import counted, some_of, storable
from runner.units import MIB
from runner.workspace.git import GitError
from runner.workspace.partial_clone import fetch_attributes, fetch_outside_checkout
from runner.workspace.saving import result
from runner.workspace.saving.path_rules import is_at_or_below
from runner.workspace.saving.risky_changes import LineCounts, flag_changes, flag_filtered, in_reading_order
from runner.workspace.saving.snapshot import Change, Snapshot, changes
from runner.workspace.saving.stored_result import PATCH_FILE
from runner.workspace.setup_cache.setup_inputs import parents_of
from runner.workspace.user_repo.filters import filters_of
from runner.workspace.worktree.submodules import submodule_state

_Counts = Callable[[], Mapping[str, LineCounts]]

_PATCH_LIMIT = 64 * MIB
_MOST_NAMED = 100
_NOT_DELETED = "a deletion here is not saved, since it is outside the sparse checkout and in no saved commit"
_HOLDS_SECRET = "the result holds a secret value from --env or .worktreeinclude; take it out before you push"


@dataclass(frozen=True)
class Description:
    changed_files: list[str]
    changed_lines: int | None
    setup_changed_files: list[str]
    flagged_files: list[FlaggedFile]
    unsaved: list[str]
    edited_submodules: list[str]
    """Hand-back moves these two kinds to `kept_dir`."""


def describe(
    context: Context,
    checkout: Checkout,
    built: result.Built,
    changed: Mapping[str, Change],
    kept_elsewhere: Mapping[str, str],
    mounted: set[str],
) -> Description:
    """``kept_elsewhere`` has the paths whose work is neither in the result nor in the tree, each with the reason."""
    workspace = context.workspace
    if left_out := built.left_out:
        context.warn(f"{counted(len(left_out), 'file')} that only set-up changed left out: {some_of(left_out)}")
    unsaved = built.snapshot.unsaved | _nested_histories(context, built.snapshot, changed)
    edited = [path for path, before in checkout.submodules.items() if submodule_state(workspace.tree, path) != before]
    has_content = _write_patch_if_possible(context, checkout.base, built.commit, changed)
    counts = _line_counts(context, checkout.base, built.commit) if has_content else None
    flagged = _flags(context, changed, counts)
    undeleted = dict.fromkeys(_in_brief(context, built.unsaved_deletions), _NOT_DELETED)
    flagged += [
        FlaggedFile(path=storable(path), kind="not_saved", reason=reason)
        for path, reason in (*unsaved.items(), *kept_elsewhere.items(), *undeleted.items())
    ]
    flagged += [
        FlaggedFile(path=storable(path), kind="submodule", reason="edits inside it are not in the result: see kept_dir")
        for path in edited
    ]
    if workspace.in_place:
        flagged += _new_git_directories(context, checkout, built.snapshot, mounted)
    elif nested := [path for path in built.snapshot.nested if not is_at_or_below(path, checkout.submodules)]:
        context.warn(f"nested repositories are saved as plain files, where not ignored: {some_of(nested)}")
    flagged += flag_filtered(_filters(context, checkout, changed))
    return Description(
        changed_files=[storable(path) for path in changed],
        changed_lines=_total(counts()) if counts and context.plan.group else None,
        setup_changed_files=[storable(path) for path in left_out],
        flagged_files=in_reading_order(flagged),
        unsaved=list(unsaved),
        edited_submodules=edited,
    )


def describe_commit(context: Context, checkout: Checkout) -> tuple[list[str], list[FlaggedFile]]:
    """The changed files and their flags, for code that no agent of this run wrote."""
    changed = changes(context.workspace.staging, checkout.base, checkout.start)
    _write_patch(context, checkout.base, checkout.start)
    flagged = _flags(context, changed, _line_counts(context, checkout.base, checkout.start))
    return [storable(path) for path in changed], flagged


def _line_counts(context: Context, base: str, commit: str) -> _Counts:
    """Git counts only when asked, since most runs need no count."""
    return cache(partial(result.changed_lines, context.workspace, base, commit))


def _total(counts: Mapping[str, LineCounts]) -> int:
    return sum(lines.added + lines.removed for lines in counts.values())


def _flags(context: Context, changed: Mapping[str, Change], counts: _Counts | None) -> list[FlaggedFile]:
    def lines_of(path: str) -> LineCounts | None:
        return counts().get(path) if counts else None

    return flag_changes(changed, context.settings.protect, context.plan.source.hooks_path, lines_of)


def _in_brief(context: Context, absent: Sequence[str]) -> Sequence[str]:
    """A rebuilt index can show most of a large tree as deleted, so many are named by their outermost absent folders.

    A folder that exists will not do, since its flag would excuse a false claim about any file in it.
    """
    if len(absent) <= _MOST_NAMED:
        return absent
    exists = cache(context.workspace.files.exists)
    return [min((up for up in parents_of(path) if not exists(up)), key=len, default=path) for path in absent]


def _nested_histories(context: Context, snapshot: Snapshot, changed: Mapping[str, Change]) -> dict[str, str]:
    """Where the result takes a nested repository's files, it cannot take what was committed or staged there."""
    files = context.workspace.files
    return {
        path: "the files of this nested repository are saved, but not its history"
        for path in ([] if context.workspace.in_place else snapshot.dot_gits)
        if any(name.startswith(f"{os.path.dirname(path)}/") for name in changed)
        and any(entry.is_file for entry in files.walk(f"{path}/objects"))
    }


def _new_git_directories(
    context: Context, checkout: Checkout, snapshot: Snapshot, mounted: set[str]
) -> Iterator[FlaggedFile]:
    for path in map(storable, [*([".git"] if context.workspace.files.exists(".git") else []), *snapshot.dot_gits]):
        if f"{checkout.path_in_guest}/{path}" not in mounted:
            reason = "the guest made this git directory, and git obeys its config"
            yield FlaggedFile(path=path, kind="runs_on_host", reason=reason)


def _filters(context: Context, checkout: Checkout, changed: Mapping[str, Change]) -> dict[str, str]:
    """By the base's attributes too, since a guest can take a pattern out."""
    workspace = context.workspace
    if workspace.in_place:
        return {}
    try:
        fetch_attributes(workspace, checkout.base, changed)
    except GitError as error:
        cause = context.quote(error.message)
        context.warn(f"changes under a git filter may not be flagged: the partial clone lacks attributes ({cause})")
    base_index = workspace.base_index
    if changed and checkout.base != checkout.start:
        base_index = workspace.staging_dir / "first-base.index"
        for stale in workspace.staging_dir.glob(f"{base_index.name}*"):
            stale.unlink()
        workspace.staging.on(workspace.tree, base_index).run("read-tree", "--no-sparse-checkout", checkout.base)
    attributes_changed = any(os.path.basename(path) == ".gitattributes" for path in changed)
    return filters_of(workspace, changed, *([workspace.final_index] if attributes_changed else []), base_index)


def _write_patch_if_possible(context: Context, base: str, commit: str, changed: Mapping[str, Change]) -> bool:
    """Whether git has the content. A partial clone fetches only the base's here, since a guest can name any object."""
    workspace = context.workspace
    try:
        fetch_outside_checkout(workspace, base, [path for path, change in changed.items() if change.status != "A"])
        _write_patch(context, base, commit)
    except GitError as error:
        if not workspace.source.partial:
            raise
        context.log(PATCH_FILE).unlink(missing_ok=True)
        context.warn(
            f"there is no {PATCH_FILE}, so the report has no diff: the partial clone lacks some content "
            f"({context.quote(error.message)}). "
            f"Fetch it with `git diff {base[:12]} {commit[:12]}`, before `runner diff` or `runner apply`"
        )
        if result.holds_secret(workspace, [commit], base, context.secrets.hidden_values()):
            context.warn(_HOLDS_SECRET)
        return False
    return True


def _write_patch(context: Context, base: str, commit: str) -> None:
    with CappedLog(context.log(PATCH_FILE), _PATCH_LIMIT) as patch:
        result.write_patch(context.workspace, base, commit, patch.write)
    with context.log(PATCH_FILE).open("rb") as stream:
        if context.secrets.hidden_values().found_in_stream(stream):
            context.warn(_HOLDS_SECRET)
    if patch.cut:
        context.warn(f"{PATCH_FILE} is truncated; the branch holds the whole result")
