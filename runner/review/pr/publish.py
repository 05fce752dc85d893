"""Committing, pushing, and opening or updating the pull request. After a kill, the same command goes on from there."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from runner.errors import RunnerError
from runner.files import write_atomically
from runner.models import RunRecord
from runner.process import Cancellation
from runner.review.apply.commits import Committer
from runner.review.apply.locking import check_not_cancelled
from runner.review.pr.description import with_body_replaced
from runner.review.pr.destination import Destination, check_open
from runner.review.pr.github import GitHub, PullRequest
from runner.review.pr.options import PrOptions
from runner.review.pr.state import Push, write_publication
from runner.store.home import RunPaths
from runner.store.taken import Taken, record_taken
from runner.text import storable
from runner.workspace.git import GitError
from runner.workspace.trial_merge import is_ancestor
from runner.workspace.user_repo.filters import filter_names
from runner.workspace.user_repo.provenance import RESULT_ENTRY, result_entry

_BODY_FILE = "pull-request.md"


@dataclass
class ListedCommit:
    id: str | None
    """``None`` until it is made."""
    subject: str
    is_new: bool
    """False for one that the run started from, which is pushed as it is."""


@dataclass
class Proposal:
    id: str
    remote: str
    branch: str
    target: str
    base: str
    title: str
    body: str
    commits: list[ListedCommit]
    """Those that the remote lacks, oldest first."""
    forced: bool
    """The push replaces commits on the branch."""
    url: str | None
    by_hand: str | None
    """Why the runner cannot open the pull request itself."""
    skipped_hooks: list[str]
    warnings: list[str] = field(default_factory=list)
    status: str = "proposed"
    """Then `pushed`, and last `opened`, `updated` or `unchanged`."""
    compare_url: str | None = None
    body_file: str | None = None
    """These two are for opening it by hand."""


@dataclass
class Publisher:
    proposal: Proposal
    record: RunRecord
    paths: RunPaths
    place: Destination
    committer: Committer
    folder: Path
    options: PrOptions
    on_line: Callable[[str], None]
    cancellation: Cancellation

    def publish(self) -> None:
        """Fill in `proposal` with what was done."""
        proposal = self.proposal
        publication = self.place.publication
        github = self.place.github
        if github and self.place.pull:  # the question may have stood for a long time
            check_open(github.get(self.place.pull.number), publication, self.record)
        commit = self._push() if proposal.commits else str(self.place.remote_tip)
        publication.pushed = self._push_of(commit)
        publication.pending = None
        self._save()
        proposal.status = "pushed"
        self._point_local_branch(commit)
        pushed = f"{proposal.remote}/{proposal.branch} is pushed"
        check_not_cancelled(self.cancellation, f"{pushed}, and the same command does the rest")
        if not github or proposal.by_hand:
            self._leave_to_user()
            return
        try:
            pull = self._update(github, self.place.pull) if self.place.pull else self._create(github)
        except RunnerError as error:
            raise RunnerError(
                error.code, f"{pushed}, but its pull request failed: {error.message}", error.fix
            ) from None
        publication.number = pull.number
        publication.url = pull.url
        publication.unfinished_by = None
        self._save()
        proposal.url = pull.url

    def _push(self) -> str:
        place = self.place
        ref = f"refs/heads/{place.publication.branch}"
        try:
            commits = self.committer.make_commits(place.publication.branch, self.folder / "commits", to_push=True)
            tip = commits[-1]
            update = f"{ref} {tip} {ref} {place.remote_tip or '0' * len(tip)}"
            hook_ran = self.committer.run_pre_push(place.source.name, place.source.url, update)
        except GitError as error:
            check_not_cancelled(self.cancellation, "nothing was pushed")
            raise RunnerError("commit_failed", f"{error.message}; nothing was pushed", error.fix) from None
        check_not_cancelled(self.cancellation, "nothing was pushed")
        place.publication.pending = self._push_of(tip)
        write_publication(self.paths, place.publication)
        git = self.committer.git
        # The lease holds also for a new branch and a fast-forward: the remote must be as it was when it was listed.
        options = ("--no-verify", "--no-follow-tags", "--recurse-submodules=no", "--porcelain")
        lease = f"--force-with-lease={ref}:{place.remote_tip or ''}"
        report = bytearray()
        try:
            if not hook_ran and self._uses_lfs(tip):  # it is that hook which uploads the content
                git.run("lfs", "push", place.source.name, tip, on_line=self.on_line)
            git.run(
                "push",
                *options,
                lease,
                "--",
                place.source.name,
                f"{tip}:{ref}",
                sink=report.extend,
                on_line=self.on_line,
            )
        except GitError as error:
            check_not_cancelled(self.cancellation, "the same command finds out whether the push arrived")
            raise self._push_failed(error, report.decode(errors="replace")) from None
        self._list_as_made(commits)
        return tip

    def _push_failed(self, error: GitError, report: str) -> RunnerError:
        branch = f"{self.proposal.remote}/{self.proposal.branch}"
        verdict = next((row.rpartition("\t")[2] for row in report.split("\n") if row.startswith("!\t")), error.message)
        if "stale info" in verdict:
            return RunnerError("branch_moved", f"somebody else has just moved {branch}", "run the same command again")
        fix = "see what git said; without the right to push there, add your fork as a remote and pass --remote NAME"
        return RunnerError("push_failed", f"{branch} was not pushed: {verdict}", fix)

    def _push_of(self, commit: str) -> Push:
        record = self.record
        return Push(
            run_id=record.id,
            base_commit=str(record.base_commit),
            result_commit=str(record.result_commit),
            commit=commit,
        )

    def _uses_lfs(self, tip: str) -> bool:
        repository = self.place.source.repository
        if not repository.config.get("filter.lfs.clean") and not repository.config.get("filter.lfs.process"):
            return False
        paths = {*repository.git.fields("ls-tree", "-r", "-z", "--name-only", tip)}
        paths.update(path for changed in self.committer.filtered_changes() for path in changed)
        return "lfs" in filter_names(repository.git, paths).values()

    def _list_as_made(self, commits: list[str]) -> None:
        """A hook may have reworded them."""
        git = self.place.source.repository.git
        kept = [listed for listed in self.proposal.commits if not listed.is_new]
        subjects = (git.text("log", "-1", "--no-show-signature", "--format=%s", commit) for commit in commits)
        made = [
            ListedCommit(commit, storable(text), is_new=True) for commit, text in zip(commits, subjects, strict=True)
        ]
        self.proposal.commits = [*kept, *made]
        self.proposal.warnings = list(dict.fromkeys([*self.proposal.warnings, *map(storable, self.committer.warnings)]))

    def _save(self) -> None:
        publication = self.place.publication
        assert publication.pushed
        write_publication(self.paths, publication)
        taken = Taken("pr", self.record.id, publication.pushed.commit, self.proposal.branch, publication.url)
        record_taken(self.paths, taken)

    def _point_local_branch(self, commit: str) -> None:
        """Unless the user has it checked out, or has commits of their own on it."""
        repository = self.place.source.repository
        git = repository.git
        ref = f"refs/heads/{self.place.publication.branch}"
        current = repository.commit_of(ref)
        if current == commit:
            return
        last_move = git.attempt("log", "-1", "--walk-reflogs", "--no-show-signature", "--format=%gs", ref, "--") or ""
        is_ours = not current or RESULT_ENTRY.match(last_move) or is_ancestor(git, current, commit)
        if is_ours and not git.text("for-each-ref", "--format=%(worktreepath)", ref).strip():
            reason = result_entry(self.record.id, trusted=self.record.trusted)
            with contextlib.suppress(GitError):
                self.committer.git.run("update-ref", "--create-reflog", "-m", reason, ref, commit, current or "")
                return
        self.proposal.warnings.append(f"your local {self.proposal.branch} is in use, so only the remote's was moved")

    def _create(self, github: GitHub) -> PullRequest:
        proposal = self.proposal
        publication = self.place.publication
        publication.title = proposal.title if not self.options.title else None
        write_publication(self.paths, publication)
        pull = github.create(
            publication.branch,
            base=publication.base,
            title=proposal.title,
            body=proposal.body,
            draft=self.options.draft,
        )
        proposal.status = "opened"
        return pull

    def _update(self, github: GitHub, pull: PullRequest) -> PullRequest:
        proposal = self.proposal
        publication = self.place.publication
        pull = github.get(pull.number)  # hooks and a push take time, in which somebody may have edited it
        body = with_body_replaced(pull.body, proposal.body)
        if body is None:
            proposal.warnings.append("the description is no longer the runner's, so it was not updated")
        if self.options.draft and not pull.is_draft:
            proposal.warnings.append(f"--draft is for a new pull request; for this one: gh pr ready --undo {pull.url}")
        if pull.title == publication.title and not self.options.title:
            publication.title = proposal.title
        else:
            proposal.title = self.options.title or pull.title
        current = {"title": pull.title, "body": pull.body, "base": pull.base}
        wanted = {"title": proposal.title, "body": body or pull.body, "base": publication.base}
        fields = {key: value for key, value in wanted.items() if value != current[key]}
        proposal.status = "updated" if fields or proposal.commits else "unchanged"
        return github.update(pull.number, fields) if fields else pull

    def _leave_to_user(self) -> None:
        publication = self.place.publication
        publication.unfinished_by = None
        write_publication(self.paths, publication)
        file = self.paths.evidence / _BODY_FILE
        write_atomically(file, f"{self.proposal.body}\n".encode())
        self.proposal.body_file = storable(str(file))
        if self.place.github:
            self.proposal.compare_url = self.place.github.compare_url(publication.base, publication.branch)
