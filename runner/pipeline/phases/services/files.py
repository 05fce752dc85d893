"""What a service sees of a guest's files: all that set-up made, in a form whose changes reach nobody else."""

from dataclasses import replace
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import GUEST_REPORTS, Guest
from runner.sandbox.owned import GUEST_INPUT, OwnedSandbox
from runner.sandbox.protocol import Mount


def private_mounts(context: Context, guest: Guest, owned: OwnedSandbox) -> tuple[Mount, list[Mount]]:
    """The workspace, and the other mounts. No command may be running in the guest."""
    folder = private_folder(private_folder(owned.folder) / "files")
    of_the_agent = context.agent.mounts(context.plan.installation) if context.plan.installation else []
    left_out = (context.agent.home_in_guest, *(mount.target for mount in of_the_agent), GUEST_REPORTS, GUEST_INPUT)
    shown = [guest.workspace, *(mount for mount in guest.started.spec.mounts if mount.target not in left_out)]
    workspace, *mounts = (
        _private(mount, folder / str(number), may_overlay=context.plan.backend.overlays) if mount.writable else mount
        for number, mount in enumerate(shown)
    )
    own_path = owned.workspace_at(workspace.source).target
    if own_path == workspace.target:
        return workspace, mounts
    # This back end shows a workspace at its host path, but what set-up installed holds the guest's.
    inside = f"{workspace.target}/"
    moved = [
        replace(mount, target=f"{own_path}/{mount.target.removeprefix(inside)}")
        if mount.target.startswith(inside)
        else mount
        for mount in mounts
    ]
    return replace(workspace, target=own_path), [workspace, *moved]


def _private(mount: Mount, place: Path, *, may_overlay: bool) -> Mount:
    if mount.scratch:
        private_folder(place)
        if GuestTree(mount.scratch).is_folder("upper"):
            GuestTree(mount.scratch).copy("upper", GuestTree(place), "upper")
        return replace(mount, scratch=place)
    # Overlays have been tried only on the state folder's disk.
    if may_overlay and mount.source.stat().st_dev == place.parent.stat().st_dev:
        return replace(mount, scratch=private_folder(place))
    GuestTree(mount.source).copy(".", GuestTree(place.parent), place.name)
    return replace(mount, source=place)
