"""The checks' own checkout, written while the agent works. No guest sees it before they run."""

import contextlib
import contextvars
import threading
from pathlib import Path

from runner.errors import RunnerError
from runner.files import private_folder
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.snapshot import changes
from runner.workspace.worktree.checkout import check_out, trust_file_times


class SpareCheckout:
    def __init__(self, workspace: Workspace, commit: str) -> None:
        self._workspace = workspace
        self._commit = commit
        self._folder = workspace.paths.private / "spare"
        self._ready = False
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._write,))
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()

    def move_to(self, tree: Path, index: Path, commit: str) -> None:
        """If it can serve, `check_out` then has only the files that differ to write."""
        self.wait()
        # New attributes would change how files that stay the same are written out.
        if self._ready and not any(
            path.endswith(".gitattributes") for path in changes(self._workspace.staging, self._commit, commit)
        ):
            self._ready = False
            (self._folder / "tree").rename(tree)
            trust_file_times((self._folder / "index").rename(index))

    def _write(self) -> None:
        with contextlib.suppress(OSError, RunnerError):  # the checks then write their own, and report what fails
            check_out(self._workspace, self._commit, private_folder(self._folder / "tree"), self._folder / "index")
            self._ready = True
