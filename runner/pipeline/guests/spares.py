"""The checks' own checkout, and their own copy of a stored environment, both made while the agent works.

An overlay would cost nothing, but a check could then neither remove nor rename the folders that set-up made.
Neither is synced, so only the process that made one uses it.
"""

import contextlib
import threading
from pathlib import Path

from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.workspace.setup_cache.environments import Environment
from runner.workspace.worktree.checkout import is_large
from runner.workspace.worktree.spare_checkout import SpareCheckout


class Spares:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._checkout: SpareCheckout | None = None
        self._copying: threading.Thread | None = None
        self._copied: Environment | None = None
        self._files = context.paths.private / "spare-files"

    def begin_checkout(self, commit: str) -> None:
        workspace = self._context.workspace
        if not self._checkout and is_large(workspace.base_index):
            self._checkout = SpareCheckout(workspace, commit)

    def begin_copy(self, environment: Environment) -> None:
        self._wait_for_copy()
        if self._copied is None:
            self._copying = threading.Thread(target=self._copy, args=(environment,))
            self._copying.start()

    def move_checkout(self, tree: Path, index: Path, commit: str) -> None:
        if self._checkout:
            self._checkout.move_to(tree, index, commit)

    def take_copy(self, environment: Environment, to: Path) -> Environment | None:
        """The finished copy, moved to a free path, if there is one."""
        self._wait_for_copy()
        if not self._copied or self._copied.folder != environment.folder:
            return None
        self._copied = None
        return Environment(self._files.rename(to), environment.manifest)

    def wait(self) -> None:
        """Before the run's folder is removed."""
        self._wait_for_copy()
        if self._checkout:
            self._checkout.wait()

    def _wait_for_copy(self) -> None:
        if self._copying:
            self._copying.join()

    def _copy(self, environment: Environment) -> None:
        with contextlib.suppress(OSError):  # the checks then copy, and report what fails
            try:
                for part in (environment.files.root, environment.home):
                    GuestTree(part).copy(".", GuestTree(private_folder(self._files)), part.name)
            except OSError:
                remove_tree(self._files)
            else:
                self._copied = environment
