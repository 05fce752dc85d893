"""`runner.start`: a whole run as one call, in the caller's own process."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from runner.api.arguments import entries_for
from runner.api.runner import Runner
from runner.config.keywords import Options, StrPath
from runner.config.task import checked_task
from runner.models import RunRecord
from runner.preflight.request import Request
from runner.process import Cancellation
from runner.progress import Listener


def start(
    task: str,
    *,
    repo: StrPath | None = None,
    base: str | None = None,
    branch: str | None = None,
    include_dirty: bool = False,
    workspace: StrPath | None = None,
    scratch: bool = False,
    trusted: bool = False,
    untrusted: bool = False,
    candidates: int | Sequence[Options] | None = None,
    on_event: Listener | None = None,
    cancellation: Cancellation | None = None,
    **options: Unpack[Options],
) -> RunRecord:
    """Run one task to its end, as `runner start` does in the folder ``repo``.

    Every outcome is returned as a record: with ``candidates``, the winner's.
    `UsageError` and `Refusal` are raised only before there is a run.
    In the main thread, and without a ``cancellation`` of yours, Ctrl-C, SIGTERM and SIGHUP cancel the run.
    """
    runner = Runner(repo)
    request = Request(
        checked_task(task),
        runner.repo,
        dict(options),
        base=base,
        branch=branch,
        include_dirty=include_dirty,
        workspace=None if workspace is None else Path(workspace),
        scratch=scratch,
        trusted=trusted,
        untrusted=untrusted,
    )
    plans = runner.plan_candidates(request, entries_for(candidates, options))
    if plans[0].group:
        return runner.execute_group(plans, on_event, cancellation).record_with_warnings
    return runner.execute(plans[0], on_event, cancellation)
