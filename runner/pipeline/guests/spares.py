"""The checks' own checkout, and their own copy of a stored environment, both made while the agent works.

An overlay would cost nothing, but a check could then neither remove nor rename the folders that set-up made.
Neither is sure to be synced, so only the process that made one uses it.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable
from pathlib import Path

from runner.errors import RunnerError
from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.pipeline.guests import between_runs
from runner.workspace.setup_cache.environments import Environment
from runner.workspace.worktree.checkout import is_large
from runner.workspace.worktree.spare_checkout import SpareCheckout


class Spares:
    def __init__(self, context: Context) -> None:
        self.are_large = False
        """Whether the checks have so many files that the next run should remove them."""
        self._context = context
        self._writing: threading.Thread | None = None
        self._checkout: SpareCheckout | None = None
        self._copying: threading.Thread | None = None
        self._copied: Environment | None = None
        self._tidying: threading.Thread | None = None
        self._files = context.paths.private / "spare-files"

    def begin(self, commit: str, environment: Environment | None) -> None:
        """At the start of each of the agent's turns. The checks will start from ``environment``."""
        has_checks = bool(self._context.settings.verify)
        has_large_tree = is_large(self._context.workspace.base_index)
        self.are_large = has_large_tree or bool(environment and environment.manifest.large_folders)
        if has_checks and has_large_tree and not self._writing:
            self._writing = _beside(lambda: self._write(commit))
        _wait_for(self._copying)
        if has_checks and environment and not self._copied:
            self._copying = _beside(lambda: self._copy(environment))
        if self.are_large and not self._tidying:
            self._tidying = _beside(lambda: self._work_for_other_runs(has_large_tree))

    def move_checkout(self, tree: Path, index: Path, commit: str) -> None:
        _wait_for(self._writing)
        if self._checkout and self._checkout.move_to(self._context.workspace, tree, index, commit):
            self._checkout = None

    def take_copy(self, environment: Environment, to: Path) -> Environment | None:
        """The finished copy, moved to a free path, if there is one."""
        _wait_for(self._copying)
        if not self._copied or self._copied.folder != environment.folder:
            return None
        self._copied = None
        return Environment(self._files.rename(to), environment.manifest)

    def wait(self) -> None:
        """Before the run's folder is removed."""
        _wait_for(self._copying, self._writing, self._tidying)

    def _write(self, commit: str) -> None:
        spare = SpareCheckout(self._context.paths.private / "spare")
        spare.write(self._context.workspace, commit)
        self._checkout = spare

    def _copy(self, environment: Environment) -> None:
        try:
            for part in (environment.files.root, environment.home):
                GuestTree(part).copy(".", GuestTree(private_folder(self._files)), part.name)
        except OSError:
            remove_tree(self._files)
        else:
            self._copied = environment

    def _work_for_other_runs(self, has_large_tree: bool) -> None:
        context = self._context
        _wait_for(self._writing, self._copying)
        between_runs.empty_trash(context)
        if has_large_tree and not context.cancelled():
            between_runs.leave_checkout(context)
        context.sync_copies()


def _beside(work: Callable[[], None]) -> threading.Thread:
    def quietly() -> None:
        with contextlib.suppress(OSError, RunnerError):  # whoever needs the files then makes them, and reports
            work()

    thread = threading.Thread(target=contextvars.copy_context().run, args=(quietly,))
    thread.start()
    return thread


def _wait_for(*threads: threading.Thread | None) -> None:
    for thread in filter(None, threads):
        thread.join()
