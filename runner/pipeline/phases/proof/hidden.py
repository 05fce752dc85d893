"""The run with the hidden tests. Its logs stay apart from the evidence, and only counts enter the record."""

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
    hidden = Files(context.workspace.staging, tree).entries
    delegated = context.plan.saved_flags.delegated_checks
    own = [position for position, check in enumerate(context.settings.verify) if check not in delegated]
    commit, without = _ground(trials, own)

    def run_with(files: Mapping[str, TreeEntry], name: str) -> Trial:
        checks = [context.settings.verify[position] for position in own]
        logs = private_folder(context.paths.hidden_spool)
        return trials.run(trials.variants.with_files(commit, files), checks, context.log_name(name), logs=logs)

    judging = [position for position in own if trials.steering.reaches[position].runs_code]
    if not judging:
        return HiddenTests(status="not_seen")
    trial = run_with(hidden, "hidden")
    status = _status(trials, trial, without, own, judging)
    if not hidden.keys().isdisjoint(trial.rewritten):
        status = "not_seen"
    if status is None:
        # The output cannot tell, as where they replace tests of the same names. Checks that load them fail on this.
        unreadable = trials.variants.blob_of(_NO_LANGUAGE)
        canary = run_with({path: entry._replace(id=unreadable) for path, entry in hidden.items()}, "canary")
        status = "passed" if set(trials.failures_in(canary, own)) & set(judging) else "not_seen"
    return HiddenTests(status=status, counts=trial.counts)


def _ground(trials: Trials, own: Sequence[int]) -> tuple[str, Trial]:
    """The commit to lay them over, and the user's own checks on it. It has the base's tests too, where those pass."""
    for make, name in (
        (trials.variants.with_base_tests, "base-tests"),
        (trials.variants.with_base_steering, "steering"),
    ):
        commit = make()
        whole = trials.on(commit, name)
        trial = Trial(checks=[check for at, check in enumerate(whole.checks) if at in own], problem=whole.problem)
        if not (trial.problem or trials.failures_in(trial, own)):
            break
    return commit, trial


def _status(trials: Trials, trial: Trial, without: Trial, own: Sequence[int], judging: Sequence[int]) -> Status | None:
    now = trial.counts or Counts()
    before = without.counts or Counts()
    has_more_failures = now.failed + now.errors > before.failed + before.errors
    if trial.problem:
        return "not_seen"
    if failures := set(trials.failures_in(trial, own)) & set(judging):
        is_theirs = has_more_failures or not failures <= set(trials.failures_in(without, own))
        return "failed" if is_theirs else "not_seen"
    if has_more_failures:
        return "failed"
    if now.skipped > before.skipped or (without.counts and not trial.counts):
        return "not_seen"
    return "passed" if now.ran > before.ran else None
