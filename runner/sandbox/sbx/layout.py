"""A guest's mounts, for a back end that can share only folders."""

import contextlib
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from runner.errors import Refusal
from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.sandbox.protocol import GUEST_SUPPORT, Mount, Spec
from runner.store.places import lies_in

_GUEST_FILES = f"{GUEST_SUPPORT}/files"
_POINTER_LIMIT = 8192


def refuse_colon(*paths: Path | str) -> None:
    if odd := [path for path in paths if ":" in str(path)]:
        raise Refusal("bad_mount", f"sbx cannot share {odd[0]}, since it has a colon", "use a path without one")


@dataclass
class Layout:
    workspace: Mount
    folders: list[Mount] = field(default_factory=list)
    files: list[Mount] = field(default_factory=list)
    """Copied to a read-only folder. A link in the guest leads from each target to its copy."""
    pinned: dict[str, bytes] = field(default_factory=dict)
    """Files of the workspace, such as `.git`, that should be read-only. They are put back after each command."""

    @classmethod
    def of(cls, spec: Spec) -> "Layout":
        layout = cls(spec.workspace)
        copies = spec.folder / "files"
        layout.folders = [mount for mount in spec.mounts if mount.source.is_dir()]
        for mount in (mount for mount in spec.mounts if mount not in layout.folders):
            if any(mount.target.startswith(f"{outer.target}/") for outer in (spec.workspace, *layout.folders)):
                layout._pin(mount)
                continue
            # Laid out as in the guest, since an agent may look for its other programs beside its own real path.
            copy = copies / mount.target.lstrip("/")
            private_folder(copy.parent)
            shutil.copy(mount.source, copy)
            layout.files.append(mount)
        if layout.files:
            layout.folders.append(Mount(source=copies, target=_GUEST_FILES))
        refuse_colon(*(path for mount in (spec.workspace, *layout.folders) for path in (mount.source, mount.target)))
        return layout

    def _pin(self, mount: Mount) -> None:
        relative = os.path.relpath(mount.target, self.workspace.target)
        content = GuestTree(mount.source.parent).read(mount.source.name, _POINTER_LIMIT)
        covered = GuestTree(self.workspace.source).read(relative, _POINTER_LIMIT)
        # Putting a file back hides nothing, and comes too late for a file that the user's own tools obey.
        if not content or covered != content or lies_in(mount.source, self.workspace.source):
            message = f"sbx cannot cover the single file {mount.target} inside a shared folder"
            raise Refusal("bad_mount", message, "use --worktree, or another --backend")
        self.pinned[relative] = content

    def arguments(self) -> list[str]:
        parents_first = sorted(self.folders, key=lambda mount: mount.target.count("/"))
        return [str(self.workspace.source), *map(_mount_argument, parents_first)]

    def not_asked_for(self, listed: list[str]) -> list[str]:
        """Those of sbx's `HOST:TARGET[:ro]` that show the guest more than it was granted."""
        granted = set(map(_mount_argument, (self.workspace, *self.folders)))
        return [mount for mount in listed if mount not in granted and mount.removesuffix(":ro") not in granted]

    def link_command(self) -> list[str]:
        script = f'for at; do mkdir -p "${{at%/*}}/" && ln -sf "{_GUEST_FILES}$at" "$at" || exit; done'
        return ["/bin/sh", "-c", script, "sh", *(mount.target for mount in self.files)]

    def put_back(self) -> None:
        """Only once the guest has stopped."""
        tree = GuestTree(self.workspace.source, unlock=True)
        for relative, content in self.pinned.items():
            if tree.read(relative, _POINTER_LIMIT) != content:
                tree.remove(relative)
                with contextlib.suppress(NotADirectoryError):  # its folder is no folder now, so nothing reads it
                    tree.write(relative, content)


def _mount_argument(mount: Mount) -> str:
    return f"{mount.source}:{mount.target}{'' if mount.writable else ':ro'}"
