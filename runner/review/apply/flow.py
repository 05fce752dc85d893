"""Applying a result: merge, check and commit elsewhere, and only then move the branch and the checkout."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.errors import RunnerError, describe
from runner.models import RunRecord
from runner.outcomes import Outcome
from runner.process import Cancellation
from runner.progress import Listener
from runner.review.apply.changed_hooks import Cause
from runner.review.apply.checkout import Checkout, repository_for
from runner.review.apply.commit_plan import CommitPlan, plan_commits, squashed_message
from runner.review.apply.commits import Committer
from runner.review.apply.finalize import Ending, finalize, record_applied
from runner.review.apply.journal import ApplyJournal
from runner.review.apply.locking import check_not_cancelled
from runner.review.apply.recovery import exclusive_apply, work_folder
from runner.review.apply.result import result_to_take
from runner.review.apply.update_checkout import update_checkout
from runner.runs.starting_point import starting_point
from runner.store.home import Home
from runner.text import counted, some_of, storable
from runner.workspace.git import Git, GitError
from runner.workspace.saving.snapshot import changes
from runner.workspace.saving.stored_result import StoredResult
from runner.workspace.source import Source
from runner.workspace.worktree.sparse import HOW_TO_WIDEN, changes_left_out


@dataclass(frozen=True)
class ApplyOptions:
    squash: bool = False
    message: str | None = None
    verify: bool = False
    allow_failed: bool = False
    hooks: bool = True
    trusted: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    """For the sandbox of ``verify``."""
    interactive: bool = False


@dataclass
class Applied:
    id: str
    branch: str
    previous_commit: str
    commits: list[str] = field(default_factory=list)
    """Empty when the branch had the whole result already."""
    changed_files: list[str] = field(default_factory=list)
    check_run: str | None = None
    skipped_hooks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class NotApplied(RunnerError):
    def __init__(self, code: str, message: str, fix: str, details: dict[str, Any]) -> None:
        super().__init__(code, message, fix)
        self.details = details

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | self.details


def apply_result(
    record: RunRecord,
    home: Home,
    *,
    cwd: Path,
    options: ApplyOptions | None = None,
    listener: Listener | None = None,
    on_line: Callable[[str], None] = lambda line: None,
    cancellation: Cancellation | None = None,
) -> Applied:
    """Commit the result on the branch that is checked out at ``cwd``. Applies in one checkout take turns.

    ``listener`` follows the checks, and ``on_line`` gets what git and the user's hooks say.
    """
    options = options or ApplyOptions()
    cancellation = cancellation or Cancellation()
    result = result_to_take(record, "apply", allow_failed=options.allow_failed)
    repository = repository_for(record, cwd)
    with exclusive_apply(home, repository, cancellation) as earlier:
        if earlier:
            on_line(earlier)
        checkout = Checkout.of(repository)
        applied = Applied(record.id, storable(checkout.branch), checkout.head)
        applied.warnings += [storable(earlier)] if earlier else []
        with work_folder(home, checkout, record.id) as folder:
            plan = _merge(home, record, result, checkout, folder / "merge", options)
            if not plan.commits:
                applied.warnings += record_applied(home, applied.id, applied.branch, applied.previous_commit)
                return applied
            checkout.check_ready_for(plan.touched)
            if options.verify:
                check_not_cancelled(cancellation)
                _refuse_unseen_changes(checkout, plan.merged, folder)
                applied.check_run = _verify(home, record, checkout, plan.merged, options, listener, cancellation)
                checkout.check_unmoved()
                checkout.check_ready_for(plan.touched)
            applied.warnings += [*_warnings_about(record, options), *plan.warnings]
            check_not_cancelled(cancellation)
            _commit(home, applied, checkout, plan, folder, options, on_line, cancellation)
    return applied


def _merge(
    home: Home, record: RunRecord, result: StoredResult, checkout: Checkout, folder: Path, options: ApplyOptions
) -> CommitPlan:
    repository = checkout.repository
    since = starting_point(home, repository.git, record, result, checkout.head)
    message = options.message or (squashed_message(record) if options.squash else None)
    plan = plan_commits(repository, folder, record, onto=checkout.head, since=since, message=message)
    if plan.conflicts:
        if record.base_is_snapshot:
            # The likely cause is then work that the snapshot has, and the branch does not have yet.
            checkout.check_ready_for(changes(repository.git, since, result.commit))
        raise _conflict(record, checkout, plan.conflicts, since, result)
    return plan


def _commit(
    home: Home,
    applied: Applied,
    checkout: Checkout,
    plan: CommitPlan,
    folder: Path,
    options: ApplyOptions,
    on_line: Callable[[str], None],
    cancellation: Cancellation,
) -> None:
    repository = checkout.repository
    git = Git(checkout.root).as_user(
        interactive=options.interactive, should_stop=lambda: bool(cancellation.signal_number)
    )
    journal = ApplyJournal.begin(repository, applied.id, checkout.branch, checkout.head)
    failure = None
    try:
        committer = Committer(repository, git, plan, hooks=options.hooks, on_line=on_line)
        commits = committer.make_commits(checkout.branch, folder / "commits")
        update_checkout(checkout, journal, committer.git, commits[-1], on_line)
    except (RunnerError, OSError) as error:
        failure = error
    finally:
        ending = finalize(journal, home)
    if failure and not ending.applied:
        raise _with_outcome(failure, ending, cancellation)
    applied.commits = commits
    applied.changed_files = [storable(path) for path in changes(repository.git, checkout.head, commits[-1])]
    applied.skipped_hooks = list(committer.skipped_hooks)
    if ending.checked_out:
        committer.run_post_commit()
    applied.warnings += [_skip_warning(hook, cause) for hook, cause in committer.skipped_hooks.items()]
    applied.warnings += committer.warnings + ending.warnings
    applied.warnings += map(storable, ending.notes if ending.checked_out else [ending.summary])


def _skip_warning(hook: str, cause: Cause) -> str:
    advice = (
        "run it yourself once you have read the diff"
        if cause.installs
        else "read that file before your next git command"
    )
    return f"the {hook} hook was not run, since {cause}; {advice}"


def _with_outcome(failure: RunnerError | OSError, ending: Ending, cancellation: Cancellation) -> RunnerError:
    check_not_cancelled(cancellation, ending.summary)
    if isinstance(failure, OSError):
        return RunnerError("commit_failed", f"{describe(failure)}; {ending.summary}", "fix that, and apply it again")
    if isinstance(failure, GitError):
        return RunnerError("commit_failed", f"{failure.message}; {ending.summary}", failure.fix or "git status")
    return type(failure)(failure.code, f"{failure.message}; {ending.summary}", failure.fix)


def _conflict(record: RunRecord, checkout: Checkout, paths: list[str], since: str, result: StoredResult) -> NotApplied:
    message = (
        f"the result conflicts with {checkout.branch} in {counted(len(paths), 'file')}: {some_of(paths, 50)}; "
        "the checkout is untouched"
    )
    by_hand = shlex.join(["git", "cherry-pick", f"{since[:12]}..{result.commit[:12]}"])
    by_agent = shlex.join(["runner", "continue", record.id, "--onto", storable(checkout.branch)])
    fix = f"{by_agent}, and apply that run; or resolve it by hand: {by_hand}"
    return NotApplied("conflict", message, fix, {"files": [storable(path) for path in paths]})


def _refuse_unseen_changes(checkout: Checkout, merged: str, folder: Path) -> None:
    """The checks' checkout is as sparse as the user's."""
    repository = checkout.repository
    source = Source.of(repository, kind="worktree")
    if paths := changes_left_out(repository.git, source, checkout.head, merged, folder):
        message = f"the checks cannot see these changes, which lie outside the sparse checkout: {some_of(paths)}"
        details = {"files": [storable(path) for path in paths]}
        fix = f"{HOW_TO_WIDEN}, or leave out --verify"
        raise NotApplied(str(Outcome.UNVERIFIED), f"{message}; the checkout is untouched", fix, details)


def _verify(
    home: Home,
    record: RunRecord,
    checkout: Checkout,
    merged: str,
    options: ApplyOptions,
    listener: Listener | None,
    cancellation: Cancellation,
) -> str:
    from runner.review.apply.verify import request_for, run_checks  # late: it brings in the whole pipeline

    request = request_for(home, record, checkout.root, merged, options.settings, options.trusted)
    checked = run_checks(home, request, listener, cancellation)
    if checked.outcome is not Outcome.VERIFIED:
        message = f"on the merged tree, {checked.reason}; the checkout is untouched"
        error = NotApplied(str(checked.outcome), message, f"runner report {checked.id}", {"check_run": checked.id})
        error.exit_code = checked.exit_code or 1
        raise error
    return checked.id


def _warnings_about(record: RunRecord, options: ApplyOptions) -> list[str]:
    warnings = []
    if record.proof.level == "tests_changed":
        warnings.append("the proof is tests_changed, so read the changes to the tests")
    elif record.outcome != Outcome.VERIFIED and not options.verify:
        warnings.append(f"the run ended as {record.outcome}, so no check vouches for this result")
    if not record.trusted:
        warnings.append("the run was untrusted, so a stranger's code may have steered this result")
    for kinds, words in (
        (("runs_on_host",), "these changed files can run on your machine"),
        (("not_saved", "submodule"), "work in these paths may be missing from the result"),
    ):
        if paths := [flag.path for flag in record.flagged_files if flag.kind in kinds]:
            warnings.append(f"{words}: {some_of(paths)}")
    return warnings
