"""The further runs of the checks that one result needs. No tree is run twice."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.pipeline.aside import Aside
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases import verify
from runner.pipeline.phases.workspace import Checkout
from runner.proof.files import Files
from runner.proof.steering import Steering, TestChanges
from runner.proof.trial import SeenCheck, Trial
from runner.proof.variants import Variants
from runner.workspace.git import Git
from runner.workspace.saving.snapshot import changes

_COVERAGE_TOO_LOW = re.compile(r"(?i)coverage (failure|threshold|for \w+ \(.*does not meet)|required test coverage of")
_ABOUT_COVERAGE = re.compile(r"(?i)(?<![a-z])cov(erage)?(?![a-z])|fail.under")


@dataclass(frozen=True)
class Difference:
    """How a result differs from the base. Finding that only reads, so it can be done while the checks run."""

    steering: Steering
    result: Files
    result_tree: str
    changed_paths: list[str]
    test_changes: TestChanges

    @classmethod
    def find(cls, git: Git, steering: Steering, commit: str) -> "Difference":
        result = Files(git, commit)
        paths = list(changes(git, steering.base.commit, commit))
        return cls(steering, result, _tree_of(git, commit), paths, steering.changes_in(result, paths))


class Trials:
    def __init__(
        self, context: Context, sandboxes: Sandboxes, checkout: Checkout, difference: Difference, on_result: Trial
    ) -> None:
        self.steering = difference.steering
        self.result = difference.result
        self.changes = difference.test_changes
        self.variants = Variants(context.workspace, self.steering.base, self.result, self.changes)
        self.count = 0
        self._context = context
        self._sandboxes = sandboxes
        self._checkout = checkout
        self._changed = difference.changed_paths
        self._by_tree = {difference.result_tree: on_result}

    def on(self, commit: str, name: str, *, gives_verdict: bool = True) -> Trial:
        """All of the checks. ``name`` starts the names of their logs."""
        tree = _tree_of(self._context.workspace.staging, commit)
        if tree not in self._by_tree:
            logs = self._context.log_name(name)
            self._by_tree[tree] = self.run(commit, self._context.settings.verify, logs, gives_verdict=gives_verdict)
        return self._by_tree[tree]

    def run(
        self, commit: str, checks: Sequence[str], name: str, *, logs: Path | None = None, gives_verdict: bool = True
    ) -> Trial:
        self.count += 1
        logs_named = (f"{name}-setup", f"{name}-check")
        subject = verify.Subject(commit, checks, *logs_named, is_variant=True, gives_verdict=gives_verdict)
        return verify.check_aside(Aside(self._context, logs), self._sandboxes, self._checkout, subject)

    def is_excused(self, position: int, check: SeenCheck) -> bool:
        """Whether a check fails with the base's tests for a reason that says nothing against the result."""
        context = self._context
        if not self.steering.reaches[position].runs_code:  # it only reads them, as a linter does
            alone = Steering(self.steering.base, [context.settings.verify[position]], context.plan.verify_folder)
            return not alone.changes_in(self.result, self._changed).paths
        # Without its new tests, new code is not covered.
        others = set(self.changes.paths) - set(self.changes.tests)
        has_only_tests = bool(self.changes.tests) and all(map(self._holds_only_fixtures, others))
        no_test_fails = not check.counts or not (check.counts.failed or check.counts.errors)
        return has_only_tests and no_test_fails and check.has_failed and bool(_COVERAGE_TOO_LOW.search(check.output))

    def failures_in(self, trial: Trial, positions: Sequence[int]) -> list[int]:
        """``positions`` tells which of the run's checks the trial had."""
        ran = zip(positions, trial.checks, strict=False)
        return [position for position, check in ran if not check.record.passed and not self.is_excused(position, check)]

    def _holds_only_fixtures(self, path: str) -> bool:
        return posixpath.basename(path) == "conftest.py" and not _ABOUT_COVERAGE.search(self.result.text(path))


def _tree_of(git: Git, commit: str) -> str:
    return git.text("rev-parse", f"{commit}^{{tree}}")
