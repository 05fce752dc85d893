"""Runs that want one login or one folder: what a new one is told, and how long it waits."""

import json
import os
import signal
from types import SimpleNamespace

import pytest

from runner.config.settings import Settings
from runner.credentials.account_lock import SUBJECT, AccountLock
from runner.features.demo.model import Shell, hand_off
from runner.pipeline import queueing
from runner.pipeline.queueing import ExtraTime, longest_turn
from runner.preflight.request import Request
from runner.process import wait_until
from runner.runs import supervisor
from runner.store.home import Home
from runner.store.liveness import HeldLock
from runner.store.locks import LockQueue, LockRequest, LockTimeout

PAUSE = Shell("touch ready; until [ -e go ]; do sleep 0.05; done; rm ready go")


def test_a_detached_run_names_those_ahead_and_outwaits_them_unless_one_dies(rig, library):
    rig.model.script(PAUSE, hand_off())
    gate = rig.folder / "gate"
    gate.mkdir()
    slow_setup = ("--ro", gate, "--setup", f"until [ -e {gate}/open ]; do sleep 0.05; done")
    first = rig.runner("start", "--trusted", "--detach", "--allow-empty", *slow_setup, "First\x1b[2J")
    assert first.out.startswith("started: ")
    first_id = first.out.split()[1]
    assert supervisor.runs_ahead(library.home, plan_for(library)) == [first_id], "before it has asked for the login"
    assert supervisor.runs_ahead(library.home, plan_for(library, auth="lease")) == []
    (gate / "open").touch()
    tree = rig.wait_for_file("ready").parent

    plan = plan_for(library, lock_wait=0, allow_empty=True)
    plan.settings.model_fields_set.remove("lock_wait")  # as if the default ten minutes had passed
    second = library.launch(plan, detached=True)
    assert second.record.queued_behind == [first_id]
    assert wait_until(lambda: second.record.waiting_for, 90)
    third = library.launch(plan, detached=True)
    assert wait_until(lambda: third.record.waiting_for, 90)

    impatient = rig.runner("start", "--trusted", "--detach", "Impatient", env={"RUNNER_LOCK_WAIT": "0"})
    assert impatient.out.startswith("queued: ")
    assert f"  behind     {first_id} (agent): First" in impatient.out
    assert impatient.out.index(first_id) < impatient.out.index(second.id) < impatient.out.index(third.id)
    assert "\x1b" not in impatient.out
    assert library.handle(impatient.out.split()[1]).wait(90).outcome == "lock_timeout"

    (tree / "go").touch()
    assert wait_until((rig.state / "worktrees" / second.id / "ready").exists, 90)
    [holder, _waiter] = AccountLock(library.home, plan.account).requests()
    assert holder.name == second.id
    os.kill(holder.pid, signal.SIGKILL)
    ended = third.wait(90)
    assert ended.outcome == "lock_timeout"
    assert ended.next[0] == f"runner diagnose {second.id}"
    late = rig.runner("start", "--trusted", "--detach", "--json", "Late").json
    assert late["queued_behind"] == [second.id]
    assert library.handle(late["id"]).wait(90).outcome == "lock_timeout"
    assert library.handle(first_id).wait(90).exit_code == 0


def plan_for(library, **flags):
    return library.plan(Request("Next", library.repo, flags, trusted=True))


@pytest.mark.parametrize("source", [None, "flag", "variable", "config"])
def test_a_wait_that_the_user_chose_is_kept_even_if_it_is_the_default(rig, library, monkeypatch, source):
    jobs = []
    monkeypatch.setattr(supervisor, "_start_process", lambda home, job: jobs.append(json.dumps(job)) or "made-up")
    if source == "variable":
        monkeypatch.setenv("RUNNER_LOCK_WAIT", "10m")
    if source == "config":
        rig.commit({"runner.toml": 'lock_wait = "10m"\n'})
    library.submit("Next", trusted=True, **({"lock_wait": "10m"} if source == "flag" else {}))
    [job] = map(json.loads, jobs)
    assert job["plan"]["waits_out"] == (0 if source else None)


@pytest.fixture
def join(tmp_path):
    """Put a live run into a queue."""
    lives = []

    def join(queue, name, subject, turn):
        (tmp_path / name).touch()
        lives.append(HeldLock.take(tmp_path / name, 0))
        request = LockRequest(name, subject, str(tmp_path / name), longest_turn_s=turn)
        queue.try_acquire(request)
        return request

    yield join
    for life in lives:
        life.release()


def extra_time(home, queue, subject, waits_out):
    plan = SimpleNamespace(waits_out=waits_out, account="account", settings=Settings())
    return ExtraTime(home, plan, "me", queue, subject)


@pytest.mark.parametrize(("waits_out", "seconds"), [(0, 0), (1, 200), (2, 230), (None, 231)])
def test_a_wait_covers_as_many_runs_ahead_as_the_plan_says_and_none_behind(tmp_path, join, waits_out, seconds):
    home = Home(tmp_path / "state")
    lock = AccountLock(home, "account")
    turns = {"a": 30, "b": 200, "c": 1, "me": 4000, "behind": 5000}
    first, second, *_ = (join(lock, name, SUBJECT, turn) for name, turn in turns.items())
    extra = extra_time(home, lock, SUBJECT, waits_out)
    assert extra(first) == seconds
    lock.leave("a")
    assert extra(second) == seconds


def test_a_wait_for_a_folder_covers_its_holders_checks_attempts_and_wait_for_the_login(tmp_path, join):
    home = Home(tmp_path / "state")
    folders = LockQueue(tmp_path / "folders")
    settings = Settings(timeout=1000, verify=["true"], verify_timeout=2000, attempts=3, proof=False)
    assert 1000 < longest_turn(settings, SUBJECT) < 2000
    assert longest_turn(settings, "/project") > 1000 + 3 * 2000
    with_services = settings.model_copy(update={"services": ["a database"]})
    assert longest_turn(with_services, "/project") > longest_turn(settings, "/project") + settings.setup_timeout
    holder = join(folders, "holder", "/project", 7000)
    join(folders, "elsewhere", "/other", 9000)
    join(AccountLock(home, "account"), "has-the-login", SUBJECT, 50)
    assert extra_time(home, folders, "/project/src", None)(holder) == 7050


@pytest.fixture
def open_run(monkeypatch):
    """Make up a live run that copies the login."""
    records = {}
    monkeypatch.setattr(Home, "open_run_ids", lambda home: list(records))
    monkeypatch.setattr(queueing, "read_record", lambda paths: records[paths.id])

    def open_run(name, phase, timeout=1):
        auth = {"mode": "copy", "lineage": "account"}
        records[name] = {"state": "running", "phase": phase, "auth": auth, "deadlines": {"timeout": timeout}}

    return open_run


def test_a_run_is_ahead_in_every_phase_before_its_agent(tmp_path, open_run):
    for phase in ("merge", "services", "verify"):
        open_run(phase, phase)
    plan = SimpleNamespace(kind="task", source=SimpleNamespace(kind="worktree"), account="account", takes_turns=bool)
    assert queueing.runs_ahead(Home(tmp_path / "state"), plan) == ["merge", "services"]


@pytest.mark.parametrize(("waits_out", "seconds"), [(0, 600), (1, 3600), (None, 4720)])
def test_a_run_knows_before_it_asks_how_long_its_services_may_have_to_wait(
    tmp_path, join, open_run, waits_out, seconds
):
    home = Home(tmp_path / "state")
    join(AccountLock(home, "account"), "holder", SUBJECT, 3000)
    open_run("holder", "login")
    open_run("preparing", "setup", timeout=1000)
    open_run("me", "services", timeout=9000)
    plan = SimpleNamespace(waits_out=waits_out, account="account", settings=Settings())
    assert queueing.longest_wait_for_login(home, plan, "me") == seconds


def test_a_live_run_that_outstays_its_deadlines_ends_the_wait(tmp_path, join):
    home = Home(tmp_path / "state")
    lock = AccountLock(home, "account")
    join(lock, "suspended", SUBJECT, 0.2)
    with pytest.raises(LockTimeout) as raised:
        lock.acquire(join(lock, "me", SUBJECT, 0), 0, lambda ahead: None, extra_time(home, lock, SUBJECT, None))
    assert raised.value.waited_s >= 0.2
    assert raised.value.advice == "runner wait suspended"
