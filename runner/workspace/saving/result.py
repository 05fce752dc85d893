"""Building the result commit in the staging repository, and what is written from it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from runner.credentials.secrets import Scan, Secrets
from runner.guest_tree import GuestTree
from runner.process import Sink
from runner.workspace.git import lines
from runner.workspace.guest.guest_git import GuestIndex, read_index
from runner.workspace.guest.guest_history import History
from runner.workspace.guest.overlays import Overlay, restore_tracked
from runner.workspace.index import skipped_files
from runner.workspace.lfs import LfsStore
from runner.workspace.partial_clone import fetch_rules
from runner.workspace.private_git import write_refs
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.path_rules import folders_among, is_at_or_below
from runner.workspace.saving.risky_changes import LineCounts
from runner.workspace.saving.snapshot import Snapshot, changes, take_snapshot, with_entries
from runner.workspace.worktree import included

_ONLY_IN_GIT = "only the guest's git had this change, since its sparse checkout left the file out"


@dataclass
class Built:
    commit: str
    snapshot: Snapshot
    left_out: list[str]
    """Changed by set-up alone."""
    unsaved_deletions: list[str]
    needs_guest_git: bool
    """Whether its index holds the only copy of a change."""


def snapshot_of(
    workspace: Workspace,
    start: str,
    submodules: Collection[str],
    head: str | None = None,
    overlaid: Collection[str] = (),
    staged: Collection[str] = (),
    skipped: Collection[str] = (),
) -> Snapshot:
    fetch_rules(workspace, start, workspace.files, workspace.base_index)
    git = workspace.staging.on(workspace.tree, workspace.final_index)
    return take_snapshot(
        git,
        base_index=workspace.base_index,
        head=head,
        submodules=submodules,
        also=staged,
        skipped=skipped,
        owned=not workspace.in_place,
        overlaid=overlaid,
        never=workspace.source.included,
        lfs=LfsStore.of(workspace.source),
    )


def snapshot_of_sandbox(
    workspace: Workspace, start: str, tree: Path, submodules: Collection[str], *, owned: bool
) -> Snapshot:
    """Of a sandbox's own checkout, whose index lies beside it."""
    index = tree.with_name("index")
    fetch_rules(workspace, start, GuestTree(tree, unlock=owned), index)
    return take_snapshot(
        workspace.staging.on(tree, tree.with_name("final.index")),
        base_index=index,
        submodules=submodules,
        owned=owned,
        never=workspace.source.included,
        lfs=LfsStore.of(workspace.source),
    )


def build_result(
    workspace: Workspace,
    *,
    base: str,
    head: str,
    after_setup: str | None,
    submodules: Collection[str],
    overlays: Collection[Overlay],
    message: str,
) -> Built:
    """The guest's HEAD, plus one commit if the final tree differs from it."""
    staging = workspace.staging
    index = GuestIndex() if workspace.in_place else read_index(workspace, head)
    if overlays:
        committed = changes(staging, base, head)
        restore_tracked(workspace.tree, overlays, [*index.added, *committed])
    # Where `clean` has taken the stored environment since, a file that the guest committed from it stays as it is.
    unknown = [overlay.folder for overlay in overlays if not overlay.stored.is_dir()]
    own_head = head if head != base else None
    snapshot = snapshot_of(workspace, base, submodules, own_head, unknown, index.added, index.skipped)
    for path in index.added:
        if path in workspace.source.included and included.is_edited(workspace, path):
            snapshot.unsaved[path] = "it was staged, but no result holds a file from .worktreeinclude"
    only_in_git = [path for path in index.changed_and_skipped if not workspace.files.exists(path)]
    snapshot.unsaved |= dict.fromkeys(only_in_git, _ONLY_IN_GIT)
    unsaved_deletions = _unsaved_deletions(workspace, index)
    tree, left_out = _without_setup(workspace, base, after_setup, snapshot.tree) if after_setup else (snapshot.tree, [])
    unchanged = staging.text("rev-parse", f"{head}^{{tree}}") == tree
    commit = head if unchanged else workspace.commit(staging, tree, [head], message)
    return Built(commit, snapshot, left_out, unsaved_deletions, needs_guest_git=bool(only_in_git))


def _unsaved_deletions(workspace: Workspace, index: GuestIndex) -> list[str]:
    """Files outside the user's sparse checkout that the guest's git shows as deleted.

    They stay, since it also does so after the guest has rebuilt its index, or failed to widen its checkout.
    """
    if not (index.is_read and workspace.source.sparse_patterns):
        return []
    ours = skipped_files(workspace.staging.on(workspace.tree, workspace.final_index))
    return sorted(path for path in ours - index.skipped if not workspace.files.exists(path))


def _without_setup(workspace: Workspace, base: str, after_setup: str, final: str) -> tuple[str, list[str]]:
    by_agent = changes(workspace.staging, after_setup, final)
    kept = [path for path, change in by_agent.items() if change.status != "D"]
    by_setup = changes(workspace.staging, base, after_setup)
    # Putting a file back must not displace one that the agent made in its place, or below its name.
    folders = folders_among(by_setup, kept)
    undo = {
        path: change for path, change in by_setup.items() if path not in folders and not is_at_or_below(path, by_agent)
    }
    if not undo:
        return final, []
    entries = {path: change.old for path, change in undo.items()}
    return with_entries(workspace.staging, workspace.staging_dir / "undo.index", final, entries), list(undo)


def holds_secret(workspace: Workspace, tips: list[str], base: str, secrets: Secrets) -> bool:
    """Search every object that ``tips`` add: file contents, names and messages, of each commit on the way."""
    if not secrets or set(tips) <= {base}:
        return False
    options = ("--objects", "--no-object-names", "--missing=allow-any", "--stdin")
    objects = workspace.staging.run("rev-list", *options, stdin=lines([*tips, f"^{base}"]))
    scan = Scan(secrets)
    workspace.staging.run("cat-file", "--batch", "--buffer", stdin=objects, sink=scan.feed)
    return scan.found


def branch_tip(workspace: Workspace, branch: str) -> str | None:
    return workspace.git.attempt("rev-parse", "--verify", "--quiet", f"refs/heads/{branch}")


def write_patch(workspace: Workspace, base: str, commit: str, sink: Sink) -> None:
    # With no work tree and no index, the guest's attributes cannot hide a file from the patch.
    options = ("-p", "--binary", "--no-ext-diff", "--no-textconv", "--find-renames")
    workspace.staging.run("-c", "core.bare=true", "diff-tree", *options, base, commit, sink=sink)


def changed_lines(workspace: Workspace, base: str, commit: str) -> dict[str, LineCounts]:
    """Of each text file."""
    options = ("-r", "-z", "--numstat", "--no-renames", "--no-textconv")
    rows = (
        row.split("\t", 2)
        for row in workspace.staging.fields("-c", "core.bare=true", "diff-tree", *options, base, commit)
    )
    return {path: LineCounts(int(added), int(removed)) for added, removed, path in rows if added != "-"}


def unmerged_refs(workspace: Workspace, history: History, *tips: str) -> dict[str, str]:
    """The guest's other refs that none of ``tips`` contains."""
    if not history.others:
        return {}
    # One file holds any names at all. As loose refs, `a` would clash with `a/b`, or with `A`.
    write_refs(workspace.staging_dir, history.others)
    options = ("--format=%(refname)", *(f"--merged={tip}" for tip in tips))
    merged = set(workspace.staging.text("for-each-ref", *options).split("\n"))
    return {name: tip for name, tip in history.others.items() if name not in merged}


def write_bundle(workspace: Workspace, refs: Collection[str], base: str, sink: Sink) -> None:
    workspace.staging.run("bundle", "create", "--quiet", "-", "--stdin", stdin=lines([*refs, f"^{base}"]), sink=sink)


def bundled_refs(workspace: Workspace, bundle: Path) -> list[str]:
    """Git leaves out, without a word, a ref whose name it finds ambiguous."""
    return [row.partition(" ")[2] for row in workspace.staging.text("bundle", "list-heads", bundle).split("\n")]
