"""A group's one notification. The process that ends the last member posts it, whether it ran or recovered that one."""

import contextlib

from runner.errors import RunnerError
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.phases import notify
from runner.runs.candidates.comparison import compare
from runner.store.liveness import HeldLock


def announce_winner(run: CurrentRun) -> None:
    """Call it once the run has ended. It never raises."""
    context = run.context
    if not (context.plan.group and context.settings.notify):
        return
    with contextlib.suppress(RunnerError, OSError):  # the winner may be cleaned away meanwhile
        comparison = compare(context.paths.home, context.plan.group)
        if not comparison.winner:
            return
        winner = context.paths.home.run(comparison.winner)
        # Two that end at the same moment each find themselves the last. The second then finds the first's receipt.
        if lock := HeldLock.take(winner.journal, 2 * notify.DEADLINE_S):
            try:
                if run.is_recovering or not notify.receipt_of(winner):
                    notify.post(context, comparison.record_with_warnings)
            finally:
                lock.release()
