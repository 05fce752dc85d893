"""Waiting, within bounds, for a login or a folder that another run has."""

import time

from runner.outcomes import Outcome
from runner.pipeline.context import Halt, Run
from runner.process import TICK_S
from runner.store.locks import LockQueue, LockRequest
from runner.units import format_duration


def take_turn(run: Run, queue: LockQueue, subject: str, what: str, hint: str = "") -> None:
    claim = LockRequest(run.id, subject, alive_while_locked=str(run.paths.evidence), repo=run.record.repo)
    began = time.monotonic()
    while ahead := queue.try_turn(claim):
        waited = time.monotonic() - began
        in_use = f"{what} is {'in use by' if ahead.owner else 'promised to'} {ahead.describe()}"
        if queue.is_stuck_behind(ahead):
            _give_up(run, f"{in_use}, which has stopped but is not settled", f"runner diagnose {ahead.name}")
        if waited >= run.settings.lock_wait:
            _give_up(run, f"{in_use}; waited {format_duration(waited)}{hint}", f"runner wait {ahead.name}")
        run.wait_for(in_use + hint)
        time.sleep(TICK_S)
    run.record.waiting_for = None


def _give_up(run: Run, reason: str, command: str) -> None:
    run.ledger.advice = [command]
    raise Halt(Outcome.LOCK_TIMEOUT, f"{reason}; Codex was not started")
