"""A run's state, also as the first release wrote it: one attempt's keys, flat among the run's."""

import pytest

from runner.outcomes import Outcome
from runner.pipeline.state import AttemptState, LoginState, RemoteState, RunState
from runner.store.journal import Journal

pytestmark = pytest.mark.promise(9)
RELEASED_START = {
    "owner_pid": 7,
    "login": None,
    "agent_started": False,
    "agent_read": False,
    "built": None,
    "unsaved": [],
    "edited_submodules": [],
    "bundle_leak": None,
    "saved": False,
    "judged": False,
    "verified": False,
    "cause": None,
    "doubt": None,
}


def released(**changes):
    return RunState(**RELEASED_START | changes)


def test_a_released_run_that_has_only_begun_has_one_empty_attempt():
    assert released().attempts == [AttemptState()]


@pytest.mark.parametrize(
    ("key", "field", "value"),
    [
        ("agent_started", "agent_started", True),
        ("agent_read", "agent_ended", True),
        ("built", "built", "abc"),
        ("unsaved", "unsaved", ["big.bin"]),
        ("edited_submodules", "edited_submodules", ["vendor"]),
        ("bundle_leak", "leak_in_other_work", "a stash"),
        ("saved", "saved", True),
        ("judged", "judged", True),
        ("verified", "checked", True),
    ],
)
def test_each_flat_key_sets_its_own_field_of_the_attempt_and_no_other(key, field, value):
    assert released(**{key: value}).attempt == AttemptState().model_copy(update={field: value})


def test_a_flat_cause_is_the_attempts():
    cause = released(cause={"outcome": "cancelled", "reason": "stopped", "signal": 15}).attempt.cause
    assert cause.outcome is Outcome.CANCELLED
    assert cause.signal == 15


def test_a_flat_login_is_the_attempts():
    state = released(login={"lineage": "account", "fingerprint": "f", "crossed_at": 5.0, "used": True})
    assert state.login == LoginState(account="account", fingerprint="f", crossed_at=5.0, used=True)
    assert state.exposed_since == 5.0


def test_the_runs_own_keys_stay_the_runs():
    state = released(doubt="the sandbox", leak="a.txt")
    assert state.owner_pid == 7
    assert state.unconfirmed == "the sandbox"
    assert state.leak == "a.txt"
    assert state.attempt.leak_in_other_work is None


def test_steps_added_to_a_released_journal_beat_the_flat_keys_that_stay_in_it(tmp_path):
    path = tmp_path / "journal.jsonl"
    Journal(path).append("agent.started", {"ledger": RELEASED_START | {"agent_started": True}})
    journal = Journal.read(path)
    recovering = RunState(**journal.written["ledger"])
    recovering.attempt.saved = True
    journal.append("result.saved", {"ledger": recovering.model_dump(mode="json")})
    assert RunState(**Journal.read(path).written["ledger"]) == recovering


def test_renamed_fields_are_stored_under_their_released_keys():
    stored = RunState().model_dump()
    [attempt] = stored["attempts"]
    assert RELEASED_START.keys() <= stored.keys() | attempt.keys()
    assert "lineage" in attempt["login"]


def test_a_repair_that_waits_has_the_login_though_the_verdict_is_not_yet_about_it():
    first = AttemptState(agent_started=True, login=LoginState(account="account", released=True))
    repair = AttemptState(login=LoginState(account="account"))
    state = RunState(attempts=[first, repair])
    assert state.attempt == first
    assert state.login == repair.login


def test_a_login_that_never_crossed_was_never_exposed():
    assert released(login={"lineage": "account"}).exposed_since is None


def test_exposure_dates_from_the_first_crossing_here_or_to_another_machine():
    attempts = [AttemptState(login=LoginState(crossed_at=moment)) for moment in (5.0, 9.0)]
    assert RunState(attempts=attempts).exposed_since == 5.0
    assert RunState(attempts=attempts, remote=RemoteState(lease_sent_at=2.0)).exposed_since == 2.0
