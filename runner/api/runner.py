"""`Runner`: the runs of one repository and one state folder."""

import builtins
import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

from runner.api.arguments import entries_for, parsed, settings_for
from runner.api.handle import RunHandle
from runner.config.keywords import Options, StrPath
from runner.config.task import checked_task
from runner.errors import Refusal, RunnerError, UsageError
from runner.models import Group, RunRecord
from runner.preflight.request import Request
from runner.process import Cancellation, cancelled_by_signals
from runner.progress import Event, Listener
from runner.runs.last import find_run, find_run_or_group
from runner.runs.listing import belongs_to
from runner.store.home import Home, RunPaths
from runner.store.records import is_live, load_record, read_all, read_record
from runner.units import parse_duration, parse_size
from runner.workspace.user_repo.find_repo import find_repo

if TYPE_CHECKING:
    from runner.preflight.plan import Plan
    from runner.preflight.project import Ask
    from runner.runs.candidates.comparison import Comparison
    from runner.runs.candidates.lineup import Entry
    from runner.runs.clean import Cleaned, CleanOptions


class Runner:
    """Works as the `runner` command does in the folder ``repo``, with its state in ``home``.

    Both are fixed here. It holds nothing else, so any thread may use it. Each method imports what it needs.
    """

    def __init__(self, repo: StrPath | None = None, home: StrPath | None = None) -> None:
        self._repo = Path(repo or ".").expanduser().resolve()
        if not self._repo.is_dir():
            raise UsageError("bad_option", f"{self._repo} is not a folder", "check the `repo` argument")
        self._home = Home.at(home) if home else Home.current()

    def __repr__(self) -> str:
        return f"Runner(repo={str(self._repo)!r}, home={str(self._home.root)!r})"

    @property
    def repo(self) -> Path:
        return self._repo

    def submit(
        self,
        task: str,
        *,
        base: str | None = None,
        branch: str | None = None,
        include_dirty: bool = False,
        workspace: StrPath | None = None,
        scratch: bool = False,
        trusted: bool = False,
        untrusted: bool = False,
        candidates: int | Sequence[Options] | None = None,
        **options: Unpack[Options],
    ) -> RunHandle:
        """Start a task, and return once preflight has passed. The run has its own process, and outlives yours.

        ``candidates`` is a number of runs, or each one's agent and model. The handle then stands for the winner.
        """
        request = Request(
            checked_task(task),
            self._repo,
            dict(options),
            base=base,
            branch=branch,
            include_dirty=include_dirty,
            workspace=None if workspace is None else Path(workspace),
            scratch=scratch,
            trusted=trusted,
            untrusted=untrusted,
        )
        plans = self.plan_candidates(request, entries_for(candidates, options))
        return self.launch_group(plans, detached=True) if plans[0].group else self.launch(plans[0], detached=True)

    def prepare(self, *, base: str | None = None, trusted: bool = False, **options: Unpack[Options]) -> RunRecord:
        """Run the set-up once, so that later runs start from its result, and wait for it."""

        return self._run_to_end(Request.to_prepare(self._repo, settings_for("prepare", options), base, trusted=trusted))

    def check(self, *, base: str = "HEAD", against: str | None = None, **options: Unpack[Options]) -> RunRecord:
        """Run set-up and checks on a stranger's commit, with no agent and no login, and wait for them."""

        return self._run_to_end(Request.to_check(self._repo, settings_for("check", options), base, against))

    def verify(self, run_id: str | None = None, *, trusted: bool = False, **options: Unpack[Options]) -> RunRecord:
        """Run the checks with no agent, on the checkout as it stands or on a run's result, and wait for them."""
        return self._run_to_end(self.request_to_verify(run_id, settings_for("verify", options), trusted=trusted))

    def handle(self, run_id: str) -> RunHandle:
        """A run by its id, a unique start of it, or `last`. If its repository has moved to here, it is followed.

        For the id of a group of candidates, and for `last` after one, the handle stands for the winner.
        """
        found = find_run_or_group(self._home, run_id, self._repo)
        if isinstance(found, RunPaths):
            self.follow_moves([found])
            return RunHandle(self, found)
        from runner.api.group_handle import GroupHandle

        self.follow_moves(map(self._home.run, found.members))
        return GroupHandle(self, found)

    def get(self, run_id: str) -> RunRecord:
        return RunHandle(self, self.find(run_id)).record

    def list(self, *, everywhere: bool = False) -> builtins.list[RunRecord]:
        """This repository's runs, newest first. Those that cannot be read are left out."""
        is_here = belongs_to(self._repo)
        records = []
        for found in read_all(self._home):
            if not isinstance(found, RunnerError) and (everywhere or is_here(found)):
                with contextlib.suppress(RunnerError):
                    records.append(load_record(self._home.run(found["id"])))
        return sorted(records, key=lambda record: record.created_at, reverse=True)

    @overload
    def recover(self, run_id: str, *, redact: bool = False, abandon: bool = False) -> RunRecord | None: ...
    @overload
    def recover(self, *, everywhere: bool = False) -> builtins.list[RunRecord]: ...
    def recover(
        self, run_id: str | None = None, *, everywhere: bool = False, redact: bool = False, abandon: bool = False
    ) -> RunRecord | builtins.list[RunRecord] | None:
        """Finish one interrupted run, or all of this repository's: save the work, judge it, and tear it down.

        ``None`` stands for a run that died before it began. Of several, each is tried before an error is raised.
        """
        from runner.api.recovery import Recovery

        recovery = Recovery(self, run_id, everywhere=everywhere, redact=redact, abandon=abandon)
        results = [*recovery.snippets_and_applies(), *recovery.runs(Cancellation())]
        if error := next((result for result in results if isinstance(result, RunnerError)), None):
            raise error
        records = [result for result in results if isinstance(result, RunRecord)]
        return records if run_id is None else next(reversed(records), None)

    def clean(
        self,
        run_id: str | None = None,
        *,
        older_than: float | str = 0,
        keep_cache: int | str = 0,
        evidence: bool = False,
        branches: bool = False,
        force: bool = False,
        dry_run: bool = False,
    ) -> "Cleaned":
        """Remove the worktree of one finished run or those of a group, or else every run's, and the caches."""
        from runner.runs.clean import CleanOptions, clean

        options = CleanOptions(
            dry_run=dry_run,
            older_than_s=parsed("older_than", parse_duration, older_than),
            keep_cache=parsed("keep_cache", parse_size, keep_cache),
            evidence=evidence,
            branches=branches,
            force=force,
        )
        # `last` is the winner alone, as it is for `apply`.
        found = None if run_id in (None, "last") else find_run_or_group(self._home, str(run_id), self._repo)
        if isinstance(found, Group):
            return self._clean_group(found, options)
        only = None if run_id is None else find_run(self._home, run_id, self._repo)
        if not dry_run:
            self.follow_moves([only] if only else map(self._home.run, self._home.run_ids()))
        cleaned = clean(self._home, only, options)
        if only and cleaned.refused:
            raise Refusal(**cleaned.refused[0].model_dump(exclude={"run_id"}))
        return cleaned

    # The rest is for the command line and the features, which work with requests and plans. It is not public.

    @property
    def home(self) -> Home:
        return self._home

    def find(self, run_id: str) -> RunPaths:
        paths = find_run(self._home, run_id, self._repo)
        self.follow_moves([paths])
        return paths

    def follow_moves(self, runs: Iterable[RunPaths]) -> None:
        """Point those whose repository has moved to ``repo`` at the new place."""
        from runner.runs.moved_repo import follow_move, new_place

        here = find_repo(self._repo)
        if here is None:
            return
        for paths in runs:
            with contextlib.suppress(RunnerError):  # whatever the caller does next reports a damaged or a live run
                record = read_record(paths)
                is_known_here = record.get("git_dir") == str(here.git_dir)  # it saves a git for most runs
                if not is_known_here and new_place(record, self._repo) and not is_live(paths):
                    from runner.runs.ownership import locked

                    with locked(paths):
                        follow_move(paths, self._repo)

    def request_to_verify(self, run_id: str | None, flags: dict[str, Any], *, trusted: bool) -> Request:
        from runner.runs.follow_up import verify_again

        if run_id is None:
            return Request.to_verify_checkout(self._repo, flags, trusted=trusted)
        return verify_again(self._home, self._repo, self.handle(run_id).record, flags, trusted)

    def plan(self, request: Request, *, ask: "Ask | None" = None, may_install: bool = True) -> "Plan":
        from runner.preflight.planner import plan

        return plan(request, self._home, ask=ask, may_install=may_install)

    def launch(self, plan: "Plan", *, detached: bool = False) -> RunHandle:
        """In a process of its own. ``detached`` is for a run that the caller will not wait for."""
        from runner.runs import supervisor

        return RunHandle(self, supervisor.launch(self._home, plan, detached=detached))

    def execute(
        self, plan: "Plan", listener: Listener | None = None, cancellation: Cancellation | None = None
    ) -> RunRecord:
        """In this process. Without a ``cancellation``, signals cancel it."""
        from runner.runs import supervisor

        return supervisor.execute_plan(self._home, plan, listener, cancellation)

    def plan_candidates(
        self, request: Request, entries: Sequence["Entry"], *, ask: "Ask | None" = None, may_install: bool = True
    ) -> builtins.list["Plan"]:
        """One candidate is an ordinary run, in no group."""
        if len(entries) == 1:
            return [self.plan(replace(request, flags=request.flags | entries[0]), ask=ask, may_install=may_install)]
        from runner.runs.candidates.planning import plan_group

        return plan_group(request, entries, self._home, ask=ask, may_install=may_install)

    def launch_group(
        self, plans: Sequence["Plan"], listener: Listener | None = None, *, detached: bool = False
    ) -> RunHandle:
        """Each in a process of its own. ``listener`` is warned of any that could not be opened."""
        from runner.api.group_handle import GroupHandle
        from runner.runs import supervisor
        from runner.runs.candidates.planning import with_one_snapshot

        group = plans[0].group
        assert group
        for error in supervisor.launch_together(self._home, with_one_snapshot(plans), detached=detached):
            if listener:
                listener(Event(group.id, "warning", f"a candidate did not start: {error}"))
        return GroupHandle(self, group)

    def execute_group(
        self, plans: Sequence["Plan"], listener: Listener | None = None, cancellation: Cancellation | None = None
    ) -> "Comparison":
        """Launch them, and follow them to their end. Without a ``cancellation``, signals cancel them all."""
        from runner.runs.candidates import control

        if cancellation is None:
            with cancelled_by_signals(cancellation := Cancellation()):
                return self.execute_group(plans, listener, cancellation)
        handle = self.launch_group(plans, listener)
        assert plans[0].group
        try:
            for event in control.follow(self._home, plans[0].group, cancellation):
                if listener:
                    with contextlib.suppress(Exception):  # such as a terminal that has closed
                        listener(event)
        except KeyboardInterrupt:  # the caller has no handle to stop them by
            handle.stop()
            raise
        return handle.compare()

    def _clean_group(self, group: Group, options: "CleanOptions") -> "Cleaned":
        from runner.runs.clean import Cleaned, clean

        members = [paths for paths in map(self._home.run, group.members) if paths.evidence.exists()]
        if not options.dry_run:
            self.follow_moves(members)
        cleaned = Cleaned(dry_run=options.dry_run)
        for member in members:
            part = clean(self._home, member, options)
            cleaned.removed += part.removed
            cleaned.refused += part.refused
        return cleaned

    def _run_to_end(self, request: Request) -> RunRecord:
        from concurrent.futures import ThreadPoolExecutor

        plan = self.plan(request)
        # In a thread, which Ctrl-C does not reach, so that a run that has started is never lost from sight.
        with ThreadPoolExecutor(1) as pool:
            launched = pool.submit(self.launch, plan)
            try:
                return launched.result().wait()
            except KeyboardInterrupt:  # the caller has no handle to stop it by
                launched.result().stop()
                raise
