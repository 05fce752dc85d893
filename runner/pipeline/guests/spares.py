"""The checks' own checkout, and their own copy of a stored environment, both made while the agent works.

An overlay would cost nothing, but a check could then neither remove nor rename the folders that set-up made.
Neither is sure to be synced, so only the process that made one uses it.
"""

from pathlib import Path

from runner.errors import RunnerError
from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.pipeline.background import FIRST_REQUEST_S, LAUNCH_S, Background
from runner.pipeline.context import Context
from runner.pipeline.guests import between_runs
from runner.pipeline.guests.trash import Trash
from runner.workspace.index import is_large
from runner.workspace.setup_cache.environments import Environment
from runner.workspace.worktree.spare_checkout import SpareCheckout, can_have_spares

# Whoever needs the files then makes them, and reports.
_IGNORED = (OSError, RunnerError)
# Syncing would write out a quick baseline's files too, which are many times slower to remove after that.
_WAIT_FOR_BASELINE_S = 3


class Spares:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._are_large = False
        self._is_agent_at_work = False
        self._trash = Trash(context, has_time=lambda: self._is_agent_at_work)
        self._writing = Background(*_IGNORED)
        self._checkout: SpareCheckout | None = None
        self._copying = Background(*_IGNORED)
        self._copied: Environment | None = None
        self._emptying = Background(*_IGNORED)
        self._leaving = Background(*_IGNORED)
        self._is_closing = False
        self._files = context.paths.private / "spare-files"

    def begin(self, commit: str, environment: Environment | None, baseline: Background) -> None:
        """At the start of each of the agent's turns. The checks will start from ``environment``."""
        self._is_agent_at_work = True
        has_checks = bool(self._context.settings.verify)
        has_large_tree = is_large(self._context.workspace.base_index)
        wants_checkouts = has_large_tree and can_have_spares(self._context.plan.source)
        self._are_large = has_large_tree or bool(environment and environment.manifest.large_folders)
        if has_checks and wants_checkouts and not self._writing.has_begun:
            self._writing.begin(lambda: self._write(commit), self.delay)
        self._copying.wait()
        if has_checks and environment and not self._copied:
            self._copying.begin(lambda: self._copy(environment), self.delay)
        if self._are_large and self._emptying.wait(0):  # or else an earlier turn's goes on
            self._emptying.begin(self._remove_old_files, self.delay)
        if self._are_large and not self._leaving.has_begun:
            self._leaving.begin(lambda: self._leave_for_other_runs(wants_checkouts, baseline), self.delay)

    def end_turn(self) -> None:
        self._is_agent_at_work = False

    @property
    def delay(self) -> float:
        """How long any work on the checks' files should hold off, once the turn has begun."""
        return FIRST_REQUEST_S if self._are_large else LAUNCH_S

    def move_checkout(self, tree: Path, index: Path, commit: str) -> str | None:
        """The commit that ``tree`` holds now, if the spare could serve for this one."""
        self._writing.wait()
        spare = self._checkout
        self._checkout = None  # first, or a move that fails half-way would leave the rest to pass for the whole
        if spare and spare.move_to(self._context.workspace, tree, index, commit):
            return spare.commit
        self._checkout = spare
        return None

    def take_copy(self, environment: Environment, to: Path) -> Environment | None:
        """The finished copy, moved to a free path, if there is one."""
        self._copying.wait()
        if not self._copied or self._copied.folder != environment.folder:
            return None
        self._copied = None
        return Environment(self._files.rename(to), environment.manifest)

    def discard(self, folder: Path) -> None:
        """A checks' folder. Of many files, later runs may get what is left when the agent ends."""
        if self._are_large:
            self._trash.discard(folder)
        else:
            remove_tree(folder)

    def wait(self) -> None:
        """Before the run's folder is removed."""
        self._is_closing = True
        for work in (self._copying, self._writing, self._emptying, self._leaving):
            work.wait()

    def _is_too_late(self) -> bool:
        """Whether no check is left to use a spare."""
        return self._is_closing or self._context.cancelled()

    def _write(self, commit: str) -> None:
        if self._is_too_late():
            return
        spare = SpareCheckout(self._context.paths.private / "spare")
        spare.write(self._context.workspace, commit)
        self._checkout = spare

    def _copy(self, environment: Environment) -> None:
        if self._is_too_late():
            return
        try:
            for part in (environment.files.root, environment.home):
                GuestTree(part).copy(".", GuestTree(private_folder(self._files)), part.name)
        except OSError:
            remove_tree(self._files)
        else:
            self._copied = environment

    def _remove_old_files(self) -> None:
        if between_runs.has_room(self._context):  # removing would slow these, and the checks will wait for them
            self._writing.wait()
            self._copying.wait()
        between_runs.remove_unused_checkout(self._context)
        self._trash.empty()

    def _leave_for_other_runs(self, wants_checkout: bool, baseline: Background) -> None:
        context = self._context
        self._writing.wait()
        self._copying.wait()
        baseline.wait(_WAIT_FOR_BASELINE_S)
        if wants_checkout and not context.cancelled():
            between_runs.leave_checkout(context)
        self._emptying.wait()
        if not context.cancelled():
            context.syncer.sync_copies()
