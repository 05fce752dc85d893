"""Starting a run."""

from runner.models import RunRecord
from runner.pipeline.run import execute
from runner.preflight.plan import Plan
from runner.process import Cancellation, cancelled_by_signals
from runner.progress import Listener
from runner.runs.ownership import opened
from runner.store.home import Home


def execute_plan(
    home: Home, plan: Plan, listener: Listener | None = None, cancellation: Cancellation | None = None
) -> RunRecord:
    if cancellation is None:
        with cancelled_by_signals(cancellation := Cancellation()):
            return execute_plan(home, plan, listener, cancellation)
    with opened(home, plan, listener, cancellation) as run:
        return execute(run)
