"""Working out what a pull request would publish. The user sees that proposal before `publish` acts on it."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runner.errors import Refusal
from runner.files import private_folder, remove_tree
from runner.models import RunRecord
from runner.process import Cancellation
from runner.review.apply.checkout import repository_for
from runner.review.apply.commit_plan import CommitPlan, plan_commits, squashed_message
from runner.review.apply.commits import RUN_BY_COMMIT, Committer
from runner.review.apply.filters import has_attributes_file
from runner.review.apply.locking import queued
from runner.review.apply.result import result_to_take
from runner.review.pr import guards
from runner.review.pr.description import body_of, inert
from runner.review.pr.destination import (
    Destination,
    bring_onto,
    check_nothing_dropped,
    find_destination,
    merge_into_branch,
)
from runner.review.pr.options import PrOptions
from runner.review.pr.publish import ListedCommit, Proposal, Publisher
from runner.review.pr.remotes import commits_beyond
from runner.review.pr.state import read_publication
from runner.store.home import Home
from runner.store.liveness import HeldLock
from runner.store.records import load_record
from runner.store.taken import with_earlier_runs
from runner.text import counted, one_line, some_of, storable
from runner.workspace.git import Git, lines
from runner.workspace.saving.snapshot import changes
from runner.workspace.saving.stored_result import StoredResult
from runner.workspace.trial_merge import TrialMerge, is_ancestor
from runner.workspace.user_repo.repository import Repository


@contextlib.contextmanager
def proposed(
    record: RunRecord,
    home: Home,
    *,
    cwd: Path,
    options: PrOptions,
    on_line: Callable[[str], None],
    cancellation: Cancellation,
) -> Iterator[Publisher]:
    """It reads the remotes and runs the user's filters. No hook runs, and no ref changes anywhere."""
    result = result_to_take(record, "pr", allow_failed=options.allow_failed)
    repository = repository_for(record, cwd)
    git = Git(repository.root).as_user(
        interactive=options.interactive, should_stop=lambda: bool(cancellation.signal_number)
    )
    paths = home.run(record.id)
    with _work_folder(home, repository, cancellation) as folder:
        runs = [load_record(run) for run in with_earlier_runs(paths)]
        start = repository.resolve(f"{result.base}^") if record.base_is_snapshot else result.base
        place = find_destination(repository, git, runs, read_publication(paths, new=options.new), start, options)
        trial = TrialMerge(repository, folder / "trial")
        guards.check_no_kept_snapshot(trial, runs)
        plan = _plan(repository, folder / "merge", record, result, start, place, options)
        check_nothing_dropped(place, record, plan.onto)

        fork_point = _fork_point(repository, place, plan.onto)
        known = [place.base_tip, *place.source.branches.values()]
        beneath = _messages(repository, commits_beyond(repository, plan.onto, known))
        others = guards.runs_beneath(home, repository.git, beneath)
        warnings = [*guards.check_beneath(repository.git, record, beneath, others), *plan.warnings]
        if not options.allow_untrusted:
            guards.check_trusted(runs, place.publication.pushed, others)
        if not options.allow_ci_changes:
            guards.check_ci_files(repository.git, plan.touched, list(beneath))
        warnings += _against_base(trial, record, place, fork_point, plan.merged)
        warnings += _about_history(repository, place, start, plan.onto, list(beneath))

        guards.check_same_filters(repository, start, plan.touched)
        from_head = changes(repository.git, repository.resolve(None), plan.onto)
        plan.unreviewed = _unreviewed(repository, runs, from_head)
        committer = Committer(repository, git, plan, hooks=options.hooks, on_line=on_line, from_head=from_head)
        committer.filtered_changes()  # for its refusals
        skipped = _skipped_hooks(committer, plan)

        changed = [storable(path) for path in changes(repository.git, fork_point, plan.merged)]
        proposal = Proposal(
            id=record.id,
            remote=storable(place.publication.remote),
            branch=storable(place.publication.branch),
            target=storable(place.publication.target),
            base=storable(place.publication.base),
            title=options.title or inert(record.title),
            body=body_of(runs, changed),
            commits=_listed(beneath, plan),
            forced=place.remote_tip is not None and not is_ancestor(repository.git, place.remote_tip, plan.onto),
            url=place.pull.url if place.pull else None,
            by_hand=place.without_gh,
            skipped_hooks=list(skipped),
            warnings=[storable(warning) for warning in (*warnings, *skipped.values(), *committer.warnings)],
        )
        yield Publisher(proposal, record, paths, place, committer, folder, options, on_line, cancellation)


@contextlib.contextmanager
def _work_folder(home: Home, repository: Repository, cancellation: Cancellation) -> Iterator[Path]:
    """One `pr` at a time in a repository. The folder is among the caches, so `clean` takes what a kill leaves."""
    key = f"pr-{hashlib.sha256(os.fsencode(repository.common_dir)).hexdigest()[:16]}"
    folder = home.cache / "pull-requests" / key
    with queued(home, key, cancellation), contextlib.ExitStack() as stack:
        remove_tree(folder)
        if lock := HeldLock.take(private_folder(folder), 0):
            stack.callback(lock.release)
        try:
            yield folder
        finally:
            with contextlib.suppress(OSError):  # a hook can leave files that are not the user's to remove
                remove_tree(folder)


def _plan(
    repository: Repository,
    folder: Path,
    record: RunRecord,
    result: StoredResult,
    start: str,
    place: Destination,
    options: PrOptions,
) -> CommitPlan:
    """On top of what was pushed before, unless `--onto` has given the work another base since."""
    onto = start
    since = result.base
    pushed = place.publication.pushed
    if pushed and pushed.base_commit == result.base and pushed.commit == place.remote_tip:
        place.source.fetch(place.publication.branch)
        onto = pushed.commit
        since = pushed.result_commit
    message = options.message or (squashed_message(record) if options.squash else None)
    plan = plan_commits(repository, folder, record, onto=onto, since=since, message=message)
    if plan.conflicts and record.base_is_snapshot:
        raise guards.needs_uncommitted_work(record, plan.conflicts)
    if plan.conflicts:
        cause = f"the result conflicts with what your hooks made of the pushed commits: {some_of(plan.conflicts, 20)}"
        update = bring_onto(record, place.source.name, place.publication.branch)
        raise Refusal("conflict", cause, f"{update}; then runner pr last")
    if not plan.commits and onto != place.remote_tip:
        raise Refusal("nothing_to_apply", f"run {record.id} adds nothing to its base", f"runner show {record.id}")
    if not options.message:
        address = repository.config.get("user.email", "")
        plan.commits = [replace(planned, message=inert(planned.message, address)) for planned in plan.commits]
    return plan


def _fork_point(repository: Repository, place: Destination, onto: str) -> str:
    if commit := repository.git.attempt("merge-base", place.base_tip, onto):
        return commit
    message = f"the result has no history in common with {place.base_name}"
    raise Refusal("bad_base", message, "pass --base REMOTE/BRANCH; in a shallow clone, first: git fetch --unshallow")


def _against_base(trial: TrialMerge, record: RunRecord, place: Destination, fork_point: str, tip: str) -> list[str]:
    merged = trial.merge(fork_point, place.base_tip, tip)
    if merged.conflicts:
        if place.publication.kept_tip:
            update = merge_into_branch(place, record)
        else:
            update = bring_onto(record, place.target.name, place.publication.base)
        return [f"it conflicts with {place.base_name} in {some_of(merged.conflicts)}; to resolve that: {update}"]
    if merged.tree and not changes(trial.git, place.base_tip, merged.tree):
        message = f"{place.base_name} has all the changes of run {record.id}"
        raise Refusal("nothing_to_apply", message, f"runner clean {record.id}")
    return []


def _about_history(
    repository: Repository, place: Destination, start: str, onto: str, listed: Sequence[str]
) -> list[str]:
    """What else goes with the result, besides the commits that are listed."""
    warnings = []
    on_branch = [place.remote_tip] if place.remote_tip else []
    if others := set(commits_beyond(repository, start, [place.base_tip, *on_branch])) - set(listed):
        warnings.append(
            f"the pull request also has {counted(len(others), 'commit')} from other branches of {place.source.name}; "
            "--base names another branch to merge into"
        )
    if place.source.name != place.target.name:
        lacking = commits_beyond(repository, onto, place.source.branches.values())
        if from_base := set(lacking) - set(listed):
            warnings.append(f"{place.source.name} also gets {counted(len(from_base), 'commit')} of {place.base_name}")
    return warnings


def _skipped_hooks(committer: Committer, plan: CommitPlan) -> dict[str, str]:
    """With a warning for each. The checkout stays as it is, so only those matter that would run now."""
    warnings = {}
    for hook, cause in committer.skipped_hooks.items():
        if plan.commits and hook in (*RUN_BY_COMMIT, "pre-push"):
            is_result = cause.installs or cause.path in plan.touched
            why = cause if is_result else f"the branch has another {one_line(cause.path)} than your checkout"
            warnings[hook] = f"the {hook} hook is skipped, since {why}"
    return warnings


def _listed(beneath: dict[str, str], plan: CommitPlan) -> list[ListedCommit]:
    commits = [ListedCommit(commit, _subject(text), is_new=False) for commit, text in beneath.items()]
    return commits + [ListedCommit(None, _subject(planned.message), is_new=True) for planned in plan.commits]


def _unreviewed(repository: Repository, runs: Sequence[RunRecord], from_head: Collection[str]) -> set[str]:
    """Filters also run among the branch's files, and its base can be any agent's work.

    An attributes file stops every filter, so one that only comes with a trusted base is let through.
    """
    if not all(run.trusted for run in runs):
        return set(from_head)
    results = [StoredResult.of(run) for run in runs]
    written = {path for one in results if one.exists() for path in changes(repository.git, one.base, one.commit)}
    return {path for path in from_head if path in written or not has_attributes_file([path])}


def _messages(repository: Repository, commits: list[str]) -> dict[str, str]:
    if not commits:
        return {}
    options = ("--no-walk=unsorted", "--no-show-signature", "--encoding=UTF-8", "--format=%B", "-z", "--stdin")
    return dict(zip(commits, repository.git.fields("log", *options, stdin=lines(commits)), strict=True))


def _subject(message: str) -> str:
    return one_line(message.partition("\n")[0])
