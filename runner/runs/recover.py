"""Going on with a run from its journal, and the ways out of each preserved outcome."""

import os
import signal
from typing import Literal

from runner.errors import Refusal, RunnerError
from runner.files import remove_tree
from runner.models import RunRecord
from runner.outcomes import Halt, Outcome, State
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.phases.save import exposed_since, take_login_out
from runner.pipeline.run import finish
from runner.pipeline.state import RunState
from runner.process import Cancellation, ProcessIdentity
from runner.progress import Listener
from runner.runs.abandon import abandon
from runner.runs.abandon_damaged import abandon_damaged
from runner.runs.candidates.notification import announce_winner
from runner.runs.ownership import discard_unopened, load, locked, sign
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.store.records import load_record, write_record

WayOut = Literal["redact", "abandon"]


def recover(
    paths: RunPaths,
    way_out: WayOut | None = None,
    listener: Listener | None = None,
    cancellation: Cancellation | None = None,
) -> RunRecord | None:
    """The record afterwards, or ``None`` for a run that died before it began. A live run raises `Refusal`."""
    if discard_unopened(paths):
        return None
    with locked(paths):
        if not paths.private.is_dir():
            return load_record(paths)
        stored = Journal.read(paths.journal).written["record"]
        if stored.get("state") == State.FINISHED:  # killed between the last journal line and the last sweep
            write_record(paths, stored)
            remove_tree(paths.private)
            return RunRecord(**stored)
        try:
            run = load(paths, listener, cancellation)
        except RunnerError as error:
            if way_out == "abandon" and error.code == "damaged_run":
                return abandon_damaged(paths)
            raise
        last_reason = run.record.reason
        if way_out == "redact":
            _redact(run)
        _distrust_unsynced_work(run)
        _reopen(run)
        record = abandon(run, last_reason) if way_out == "abandon" or run.state.abandoned else finish(run)
        announce_winner(run)
        return record


def _distrust_unsynced_work(run: CurrentRun) -> None:
    """A restart loses what was not synced, and leaves such files empty or old, with nothing to tell them by."""
    attempt = run.state.attempt
    is_on_disk = attempt.agent_ended if run.state.steps_are_synced else attempt.saved
    if attempt.agent_started and not is_on_disk and _has_restarted(run.state):
        reason = "the machine has restarted, and the agent's work is not known to have reached the disk"
        run.fail(Halt(Outcome.CANCELLED, reason, signal.SIGKILL))
        run.context.warn("files that the agent wrote just before the restart may be empty or out of date")


def _has_restarted(state: RunState) -> bool:
    boot, has_boot_id, _ = state.owner_started.partition("+")
    if has_boot_id:
        me = ProcessIdentity.of(os.getpid())
        return me is not None and not me.started.startswith(boot)
    import psutil

    return float(state.owner_started or 0) < psutil.boot_time()


def _reopen(run: CurrentRun) -> None:
    """Nothing is written yet: stopping the guest comes first, also on a full disk."""
    sign(run)
    run.is_recovering = True
    run.context.paths.stop_request.unlink(missing_ok=True)
    record = run.record
    record.state = State.RUNNING
    record.outcome = record.reason = record.reason_code = record.exit_code = None


def _redact(run: CurrentRun) -> None:
    context = run.context
    state = run.state
    attempt = state.attempt
    if state.redacted and not state.leak:
        return  # an earlier try got this far
    since = exposed_since(context, run.record, state.exposed_since)
    if not state.leak or since is None:
        raise Refusal(
            "nothing_to_redact", f"no credential was found in run {context.id}", f"runner recover {context.id}"
        )
    take_login_out(context, state.overlays.values(), since)
    context.warn(f"{run.record.credentials} was taken out of {state.leak}; the model's provider may have seen it")
    if not attempt.saved:
        context.warn("the work is saved as one commit, without the guest's own commits, branches and stashes")
    elif attempt.leak_in_other_work:
        context.warn("the guest's other branches and stashes are dropped")
    # Commits that were kept apart have been searched already, unless the search stopped at the result.
    state.keep_guest_git = state.keep_guest_git and attempt.saved and not attempt.leak_in_other_work
    state.squash = not attempt.saved
    state.redacted = True
    state.leak = attempt.leak_in_other_work = None
    context.checkpoint("redacted")
