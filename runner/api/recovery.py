"""What `recover` covers: interrupted snippets, applies and runs."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from runner.api.runner import Runner
from runner.errors import Refusal, RunnerError, UsageError
from runner.models import Group, RunRecord
from runner.process import Cancellation
from runner.progress import Listener
from runner.review.apply.recovery import Interrupted, interrupted_applies, recover_apply
from runner.runs import supervisor
from runner.runs.candidates.comparison import compare
from runner.runs.last import find_run_or_group
from runner.runs.listing import belongs_to
from runner.runs.recover import WayOut
from runner.snippets import log as snippets
from runner.store.home import RunPaths
from runner.store.records import Document, is_live, read_record

_Recover = Callable[[RunPaths], RunRecord | str]


def applies_to_recover(runner: Runner, run_id: str | None) -> list[Interrupted]:
    found = interrupted_applies(runner.home, runner.repo)
    return [apply for apply in found if run_id is None or apply.run_id in _ids_named(runner, run_id)]


def _ids_named(runner: Runner, name: str) -> list[str]:
    found = find_run_or_group(runner.home, name, runner.repo)
    return [found.id] if isinstance(found, RunPaths) else found.members


class Recovery:
    """Each step yields a sentence for the user, a run's record, or an error that should keep no other step back."""

    def __init__(self, runner: Runner, run_id: str | None, *, everywhere: bool, redact: bool, abandon: bool) -> None:
        if run_id is not None and everywhere:
            raise UsageError("bad_option", "an ID and --all exclude each other", "give one of them")
        if (redact or abandon) and (run_id is None or redact == abandon):
            raise UsageError("bad_option", "--redact and --abandon each decide one run", "give an ID and one of them")
        self._runner = runner
        self._run_id = run_id
        self._everywhere = everywhere
        self._way_out: WayOut | None = "redact" if redact else "abandon" if abandon else None

    def snippets_and_applies(self) -> Iterator[str | RunnerError]:
        home = self._runner.home
        # A snippet belongs to no repository and holds no work, so it is closed from anywhere.
        for entry in snippets.unclosed(home) if self._run_id is None else ():
            try:
                snippets.recover(entry)
            except RunnerError as error:
                if error.code != "run_is_live":  # otherwise it was only just starting
                    yield error
            else:
                yield f"snippet {entry.id} was interrupted, and all that it owned is removed"
        for apply in applies_to_recover(self._runner, self._run_id):
            if not (self._run_id or self._everywhere or apply.is_here):
                yield f"{apply}: runner recover --all"
                continue
            try:
                yield recover_apply(home, apply)
            except RunnerError as error:
                yield error

    def runs(
        self,
        cancellation: Cancellation,
        listening: Callable[[], AbstractContextManager[Listener | None]] = contextlib.nullcontext,
    ) -> Iterator[RunRecord | str | RunnerError]:
        """``listening`` is entered for each run. For a run that was named, an error is raised.

        For a group that was named, the last record is the group's.
        """

        def recover(paths: RunPaths) -> RunRecord | str:
            with listening() as listener:
                record = supervisor.recover(paths, self._way_out, listener, cancellation)
            return record or f"run {paths.id} had not begun, and its folder was removed"

        home = self._runner.home
        if self._run_id is not None:
            found = find_run_or_group(home, self._run_id, self._runner.repo)
            if isinstance(found, Group):
                yield from self._group(found, recover, cancellation)
            else:
                self._runner.follow_moves([found])
                yield recover(found)
            return
        is_here = belongs_to(self._runner.repo)
        for paths in map(home.run, home.open_run_ids()):
            if cancellation.signal_number:
                return
            if not self._everywhere and _is_elsewhere(paths, is_here):
                yield f"run {paths.id} belongs elsewhere: runner recover --all"
                continue
            yield self._one_of_several(paths, recover)

    def _group(
        self, group: Group, recover: _Recover, cancellation: Cancellation
    ) -> Iterator[RunRecord | str | RunnerError]:
        home = self._runner.home
        not_closed = [paths for paths in map(home.run, group.members) if paths.private.exists()]
        if self._way_out:
            message = f"--{self._way_out} decides one run, and {group.id} is a group of candidates"
            fix = f"give the candidate's own id, which `runner compare {group.id}` shows"
            raise UsageError("bad_option", message, fix)
        if not_closed and all(map(is_live, not_closed)):
            fix = f"runner wait {group.id}, or runner stop {group.id}"
            raise Refusal("run_is_live", f"the candidates of {group.id} are still running", fix)
        records = []
        for paths in not_closed:
            if cancellation.signal_number:
                break
            if isinstance(result := self._one_of_several(paths, recover), RunRecord):
                records.append(result)
            else:
                yield result
        last = compare(home, group).record_with_warnings
        yield from (record for record in records if record.id != last.id)
        yield last

    def _one_of_several(self, paths: RunPaths, recover: _Recover) -> RunRecord | str | RunnerError:
        self._runner.follow_moves([paths])
        try:
            return recover(paths)
        except RunnerError as error:
            return f"{error.message}, and was left alone" if error.code == "run_is_live" else error


def _is_elsewhere(paths: RunPaths, is_here: Callable[[Document], bool]) -> bool:
    try:
        return not is_here(read_record(paths))
    except RunnerError:
        return False  # its recovery says what is wrong with it
