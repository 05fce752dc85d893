"""Going on with a run from its journal, and the ways out of each preserved outcome."""

from typing import Literal

from runner.errors import Refusal
from runner.files import remove_tree
from runner.lifecycle import guests
from runner.lifecycle.context import Run
from runner.lifecycle.ledger import Cause
from runner.lifecycle.ownership import discard_unopened, load, locked, sign, typed_record
from runner.lifecycle.run import finish
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.process import Cancellation
from runner.progress import Listener
from runner.sandbox.protocol import Presence
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.store.records import write_record
from runner.workspace.loose_files import scrub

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
            return typed_record(paths)
        stored = Journal.read(paths.journal).written["record"]
        if stored.get("state") == State.FINISHED:  # killed between the last journal line and the last sweep
            write_record(paths, stored)
            remove_tree(paths.private)
            return RunRecord(**stored)
        run = load(paths, listener, cancellation)
        if way_out == "redact":
            _redact(run)
        elif way_out == "abandon":
            _abandon(run)
        _reopen(run)
        return finish(run)


def _reopen(run: Run) -> None:
    """Nothing is written yet: stopping the guest comes first, also on a full disk."""
    sign(run)
    run.paths.stop_request.unlink(missing_ok=True)
    record = run.record
    record.state, record.outcome, record.reason, record.exit_code = State.RUNNING, None, None, None


def _redact(run: Run) -> None:
    ledger = run.ledger
    if ledger.redacted and not ledger.leak:
        return  # an earlier try got this far
    if not ledger.leak or not ledger.login or ledger.login.crossed_at is None:
        raise Refusal("nothing_to_redact", f"no credential was found in run {run.id}", f"runner recover {run.id}")
    scrub(run.workspace.tree, ledger.login.crossed_at, run.secrets)
    run.warn(
        f"your login was taken out of {ledger.leak.partition(', which')[0]}; the model's provider may have seen it"
    )
    if not ledger.saved:
        run.warn("the work is saved as one commit, without the guest's own commits, branches and stashes")
    elif ledger.bundle_leak:
        run.warn("the guest's other branches and stashes are dropped")
    ledger.squash, ledger.redacted, ledger.keep_guest_git = not ledger.saved, True, False
    ledger.leak = ledger.bundle_leak = None
    run.note("redacted")


def _abandon(run: Run) -> None:
    ledger = run.ledger
    if run.login_unreconciled:
        fix = f"first: runner auth reconcile {run.id} --adopt, or --discard"
        raise Refusal("login_unreconciled", f"run {run.id} holds what may be your only working login", fix)
    if not (ledger.leak or ledger.doubt or ledger.abandoned):
        raise Refusal("nothing_to_abandon", f"run {run.id} waits for no such decision", f"runner recover {run.id}")
    for owned in ledger.sandboxes:
        if not owned.settled and guests.attach(run, owned).remove() is not Presence.GONE:
            owned.settled = True
            run.warn(f"the sandbox {owned.name} was left alone, and may still exist")
    if not ledger.abandoned:
        outcome = Outcome.CREDENTIAL_LEAK if ledger.leak else Outcome.OWNERSHIP_AMBIGUOUS
        ledger.cause = Cause(outcome=outcome, reason=f"abandoned: {ledger.doubt or 'the work held your login'}")
    if ledger.leak and run.workspace.in_place:
        run.warn(f"{run.workspace.tree} is as the agent left it, and may hold your login")
    ledger.abandoned, ledger.leak, ledger.doubt = True, None, None
    run.note("abandoned")
