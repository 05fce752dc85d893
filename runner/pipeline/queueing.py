"""A run among the others that want its login or its folder: who is ahead of it, and how long it waits for them."""

import contextlib
from collections.abc import Iterable

from runner.config.settings import Settings
from runner.credentials.account_lock import SUBJECT, AccountLock
from runner.errors import RunnerError
from runner.outcomes import State
from runner.preflight.deadlines import longest_checking, longest_preparation
from runner.preflight.plan import Plan
from runner.store.home import Home
from runner.store.locks import LockQueue, LockRequest
from runner.store.records import read_record

_WIND_DOWN_S = 120
"""For what has no deadline of its own, such as stopping a guest and saving its work."""
_BEFORE_THE_AGENT = (None, "workspace", "merge", "environment", "sandbox", "setup", "probe", "services", "login")


def longest_turn(settings: Settings, subject: str) -> float:
    """A login is held while the agent works, and its attempts share one deadline. A folder is held to the end."""
    if subject == SUBJECT:
        return settings.timeout + _WIND_DOWN_S
    after_turns = settings.attempts * (longest_checking(settings) + _WIND_DOWN_S)
    return longest_preparation(settings) + settings.timeout + after_turns


class ExtraTime:
    """What one wait gets on top of `--lock-wait`: the longest turns of as many runs as the plan waits out."""

    def __init__(self, home: Home, plan: Plan, run_id: str, queue: LockQueue, subject: str) -> None:
        self._run_id = run_id
        self._subject = subject
        self._most = plan.waits_out
        self._queues = {subject: queue}
        if plan.account and plan.settings.auth == "copy":  # whoever has the folder may itself be waiting for the login
            self._queues.setdefault(SUBJECT, AccountLock(home, plan.account))
        self._turns: dict[tuple[str, str], float] = {}

    def __call__(self, in_the_way: LockRequest) -> float:
        if self._most == 0:
            return 0
        # A run that has left the queue still counts, since its turn was part of this wait.
        self._turns[self._subject, in_the_way.name] = in_the_way.longest_turn_s
        for subject, queue in self._queues.items():
            for request in filter(LockRequest.is_alive, queue.ahead_of(self._run_id, subject)):
                self._turns[subject, request.name] = request.longest_turn_s
        return _sum_of_longest(self._turns.values(), self._most)


def longest_wait_for_login(home: Home, plan: Plan, run_id: str) -> float:
    """For a run that is yet to ask, if every run that now wants the login gets it first."""
    if plan.waits_out == 0 or not plan.account or plan.settings.auth != "copy":
        return plan.settings.lock_wait
    turns = _preparing(home, plan.account)
    turns |= {request.name: request.longest_turn_s for request in AccountLock(home, plan.account).requests()}
    turns.pop(run_id, None)
    return plan.settings.lock_wait + _sum_of_longest(turns.values(), plan.waits_out)


def longest_wait_for_environment(plan: Plan) -> float:
    """Where the set-up fails, each candidate of a group tries it in turn."""
    settings = plan.settings
    if not plan.group:
        return settings.lock_wait + settings.setup_timeout
    return settings.lock_wait + len(plan.group.members) * (settings.setup_timeout + _WIND_DOWN_S)


def awaits_recovery(home: Home, plan: Plan, ahead: LockRequest) -> bool:
    """Whether it is a killed candidate of the same group, whose recovery will free its turn with no decision."""
    if not (plan.group and ahead.name in plan.group.members):
        return False
    try:
        return bool(read_record(home.run(ahead.name))["state"] != State.PRESERVED)
    except RunnerError:
        return False


def runs_ahead(home: Home, plan: Plan) -> list[str]:
    """The runs that a new one finds before it: those that hold or await a turn, then those that are yet to ask."""
    folder = str(plan.source.root) if plan.kind == "task" and plan.source.kind == "directory" else None
    requests = LockQueue(home.folder_locks).requests(folder) if folder else []
    preparing = []
    with contextlib.suppress(RunnerError):  # the run itself reports a login that has gone since preflight
        if plan.account and plan.takes_turns(home):
            requests += AccountLock(home, plan.account).requests()
            preparing = list(_preparing(home, plan.account))
    return list(dict.fromkeys([*(request.name for request in requests if request.is_run), *preparing]))


def _preparing(home: Home, account: str) -> dict[str, float]:
    """The live runs that are on their way to this login, each with its longest turn."""
    turns = {}
    for run_id in home.open_run_ids():
        with contextlib.suppress(RunnerError):
            record = read_record(home.run(run_id))
            shares_login = record["auth"].get("mode") == "copy" and record["auth"].get("lineage") == account
            if shares_login and record["state"] == State.RUNNING and record.get("phase") in _BEFORE_THE_AGENT:
                turns[run_id] = record.get("deadlines", {}).get("timeout", 0) + _WIND_DOWN_S
    return turns


def _sum_of_longest(turns: Iterable[float], most: int | None) -> float:
    return sum(sorted(turns, reverse=True)[:most])
