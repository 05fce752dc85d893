"""`RunHandle`: one run, whichever process started it."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal, Unpack

from runner.api.arguments import parsed, settings_for
from runner.config.keywords import Options
from runner.config.settings import flag_for
from runner.config.task import checked_task
from runner.errors import UsageError
from runner.models import RunRecord
from runner.process import Cancellation
from runner.progress import Event, Listener
from runner.store.home import RunPaths
from runner.store.records import load_record
from runner.units import parse_duration

if TYPE_CHECKING:
    from runner.api.runner import Runner
    from runner.review.apply import Applied
    from runner.runs.candidates.comparison import Comparison


class RunHandle:
    """It holds only the run's id, so any thread may use it, and dropping it does nothing to the run.

    Each method imports what it needs: reading a diff should not pay for the pipeline, nor a start for `apply`.
    """

    def __init__(self, runner: "Runner", paths: RunPaths) -> None:
        self._runner = runner
        self._paths = paths

    def __repr__(self) -> str:
        return f"<RunHandle {self.id}>"

    @property
    def id(self) -> str:
        return self._paths.id

    @property
    def record(self) -> RunRecord:
        """The record as it stands now."""
        if not self._paths.evidence.exists():
            raise self._gone()
        return load_record(self._paths)

    def wait(self, timeout: float | str | None = None, *, recover: bool = True) -> RunRecord:
        """The record once the run has ended. After ``timeout`` its state is still `running`, and the run goes on.

        A run whose process has died is recovered first, unless ``recover`` is false.
        """
        from runner.runs import supervisor

        if record := supervisor.wait(self._paths, seconds_in(timeout), may_recover=recover):
            return record
        raise self._gone()

    def events(self) -> Iterator[Event]:
        """Every event from the run's start to its end, waiting for those still to come. It recovers as `wait` does."""
        from runner.agents import registry
        from runner.runs import supervisor
        from runner.runs.events import EventReader

        reader = EventReader(self._paths, registry.load(self.record.agent))
        yield from reader.follow()
        supervisor.wait(self._paths, 0)
        yield from reader.follow()

    def stop(self, timeout: float | str | None = None, *, recover: bool = True) -> RunRecord:
        """Have the run save its work and end, and `wait` for that. A run that has ended stays as it is."""
        from runner.runs import supervisor

        seconds = seconds_in(timeout)
        supervisor.stop(self._paths)
        stopped = Cancellation()  # so that a recovery runs no checks
        stopped.cancel()
        if record := supervisor.wait(self._paths, seconds, cancellation=stopped, may_recover=recover):
            return record
        raise self._gone()

    def diff(self) -> str:
        """The patch from the run's base to its result."""
        from runner.review.diff import diff_text

        return diff_text(self._record_to_show())

    def report(self, format: Literal["text", "markdown", "html"] = "text") -> str:
        """The verdict, the claims, the checks and the diff, laid out for review."""
        from runner.review.report import render

        return render(self._record_to_show(), format)

    def compare(self) -> "Comparison":
        """The run among the other candidates for its task."""
        from runner.runs.candidates.comparison import compare

        if group := self.record.group:
            return compare(self._runner.home, group)
        fix = f"runner show {self.id}; or start several runs of one task with --candidates N"
        raise UsageError("no_candidates", f"run {self.id} is not one of several candidates", fix)

    def follow_up(
        self,
        task: str = "",
        *,
        onto: str | None = None,
        branch: str | None = None,
        trusted: bool = False,
        **options: Unpack[Options],
    ) -> "RunHandle":
        """Submit a new run from this one's result and conversation. Its options hold again, unless you give others.

        With ``onto``, the work is first merged onto that commit, and no task is needed.
        """
        from runner.runs import follow_up

        flags = settings_for("continue", options)
        record = self.record
        task = checked_task(task) if task or onto is None else ""
        request = follow_up.follow_up(self._runner.home, self._runner.repo, record, task, flags, branch, trusted)
        if onto is not None:
            request = follow_up.onto(request, record, onto)
        return self._runner.launch(self._runner.plan(request), detached=True)

    def apply(
        self,
        *,
        squash: bool = False,
        message: str | None = None,
        verify: bool = False,
        allow_failed: bool = False,
        hooks: bool = True,
        trusted: bool = False,
        settings: Options | None = None,
        interactive: bool = False,
        on_event: Listener | None = None,
        on_output: Callable[[str], None] = lambda line: None,
        cancellation: Cancellation | None = None,
    ) -> "Applied":
        """Commit the result on the branch that is checked out in the runner's ``repo``, as you. Nothing is pushed.

        ``trusted``, ``settings`` and ``on_event`` are for the checks of ``verify``. ``on_output`` gets what git and
        your hooks say. With ``interactive``, they may prompt on the terminal.
        """
        from runner.review.apply import ApplyOptions, apply_result

        flags = settings_for("apply", settings or {})
        if message is not None and not message.strip():
            raise UsageError("bad_option", "--message is empty", "give a message, or leave it out")
        if not verify and (flags or trusted):
            misplaced = flag_for(next(iter(flags), "trusted"))
            raise UsageError("bad_option", f"{misplaced} applies only to --verify", "add --verify")
        options = ApplyOptions(
            squash=squash,
            message=message,
            verify=verify,
            allow_failed=allow_failed,
            hooks=hooks,
            trusted=trusted,
            settings=flags,
            interactive=interactive,
        )
        return apply_result(
            self.record,
            self._runner.home,
            cwd=self._runner.repo,
            options=options,
            listener=on_event,
            on_line=on_output,
            cancellation=cancellation,
        )

    def _record_to_show(self) -> RunRecord:
        return self.record

    def _gone(self) -> UsageError:
        return UsageError("no_such_run", f"run {self.id} has been removed", "runner ls --all")


def seconds_in(timeout: float | str | None) -> float:
    if timeout is None:
        return math.inf
    return timeout if isinstance(timeout, int | float) else parsed("timeout", parse_duration, timeout)
