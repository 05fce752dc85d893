"""The run with the hidden tests. Its logs stay apart from the evidence, and only a status enters the record."""

from collections.abc import Mapping, Sequence
from typing import Literal

from runner.files import private_folder
from runner.models import Counts, HiddenTests
from runner.pipeline.context import Context
from runner.pipeline.phases.proof.trials import Trials
from runner.proof.files import Files
from runner.proof.trial import Trial
from runner.workspace.saving.fsck import TreeEntry

Status = Literal["passed", "failed", "not_seen"]

_NO_LANGUAGE = ")(\n"


def run(context: Context, trials: Trials, tree: str) -> HiddenTests:
    context.enter("hidden")
    delegated = context.plan.saved_flags.delegated_checks
    positions = [position for position, check in enumerate(context.settings.verify) if check not in delegated]
    if not any(trials.steering.reaches[position].runs_code for position in positions):
        return HiddenTests(status="not_seen")
    files = Files(context.workspace.staging, tree).entries
    status = _HiddenRun(context, trials, positions).status_of(files)
    return HiddenTests(status=status, has_output=context.plan.keeps_hidden_output)


class _HiddenRun:
    def __init__(self, context: Context, trials: Trials, positions: Sequence[int]) -> None:
        """``positions`` are those of the user's own checks."""
        self._context = context
        self._trials = trials
        self._positions = positions
        # They are laid over the base's tests too, where those pass.
        self._commit = trials.variants.with_base_tests()
        self._without = self._own_part_of(trials.on(self._commit, "base-tests"))
        if self._without.problem or trials.failures_in(self._without, positions):
            self._commit = trials.variants.with_base_steering()
            self._without = self._own_part_of(trials.on(self._commit, "steering"))

    def status_of(self, files: Mapping[str, TreeEntry]) -> Status:
        trial = self._run_with(files, "hidden")
        if trial.problem or not files.keys().isdisjoint(trial.rewritten):
            return "not_seen"
        now = trial.counts or Counts()
        before = self._without.counts or Counts()
        failures = self._failed_tests_in(trial)
        if now.failed + now.errors > before.failed + before.errors or failures - self._failed_tests_in(self._without):
            return "failed"
        if failures or now.skipped > before.skipped or (self._without.counts and not trial.counts):
            return "not_seen"
        return "passed" if now.ran > before.ran or self._are_loaded(files) else "not_seen"

    def _are_loaded(self, files: Mapping[str, TreeEntry]) -> bool:
        """For when the counts cannot tell, as where they replace tests of the same names."""
        unreadable = self._trials.variants.blob_of(_NO_LANGUAGE)
        spoiled = {path: entry._replace(id=unreadable) for path, entry in files.items()}
        return bool(self._failed_tests_in(self._run_with(spoiled, "canary")))

    def _run_with(self, files: Mapping[str, TreeEntry], name: str) -> Trial:
        context = self._context
        commit = self._trials.variants.with_files(self._commit, files)
        checks = [context.settings.verify[position] for position in self._positions]
        logs = private_folder(context.paths.hidden_spool)
        return self._trials.run(commit, checks, context.log_name(name), logs=logs)

    def _failed_tests_in(self, trial: Trial) -> set[int]:
        """What a linter thinks of the hidden tests does not count."""
        failures = self._trials.failures_in(trial, self._positions)
        return {position for position in failures if self._trials.steering.reaches[position].runs_code}

    def _own_part_of(self, trial: Trial) -> Trial:
        checks = [check for position, check in enumerate(trial.checks) if position in self._positions]
        return Trial(checks=checks, problem=trial.problem)
