"""`RunHandle`: following a run, stopping it, and outliving its process."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import runner
from evals.aftermath import leftovers
from runner.agents import registry
from runner.credentials.secrets import Secrets
from runner.features.demo.model import Pause, Shell, hand_off
from runner.process import wait_until
from runner.runs import events, supervisor
from runner.store.home import Home
from runner.store.journal import Journal

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
HALF_DONE = (Shell("echo half > a.txt; touch ready"), Pause(170))
UNTIL_GO = Shell("touch ready; until [ -e go ]; do sleep 0.05; done; rm ready go")


def killed_run(rig, library):
    rig.model.script(*HALF_DONE)
    run = library.submit("Do it", trusted=True)
    rig.wait_for_file("ready")
    os.kill(Journal.read(rig.state / "runs" / run.id / "journal.jsonl").written["ledger"]["owner_pid"], signal.SIGKILL)
    assert wait_until(lambda: run.record.state == "interrupted", 30)
    return run


def phases(given):
    return [event.text for event in given if event.kind == "phase"]


def test_events_are_the_same_for_a_caller_that_follows_and_one_that_comes_late(rig, library, receiver_that_refuses):
    rig.model.script(UNTIL_GO, *EDIT)
    run = library.submit("Do it", verify=["true"], trusted=True, notify=receiver_that_refuses)
    followed = []
    for event in run.events():
        followed.append(event)
        if "until" in event.text:  # the run cannot end before this event has been seen
            assert run.wait(timeout="10ms").state is runner.State.RUNNING
            (rig.wait_for_file("ready").parent / "go").touch()
    first, *_, last = followed
    assert first == runner.Event(run.id, "opened")
    assert "the notification was not delivered" in last.text
    assert {"agent", "verify", "teardown"} <= set(phases(followed))
    assert run.record.outcome == "verified"
    assert list(library.handle(run.id).events()) == followed


@pytest.mark.promise(3)
def test_a_token_that_a_command_shows_is_in_no_event(rig, library):
    token = rig.account.issued[0]["access_token"]
    rig.model.script(Shell(f"true {token}"), *EDIT)
    run = library.submit("Do it", trusted=True)
    texts = "".join(event.text for event in run.events())
    assert "true [REDACTED]" in texts
    assert token not in texts
    assert token not in (rig.state / "runs" / run.id / events.EVENTS_FILE).read_text()


def test_a_token_that_is_learned_only_later_is_redacted_when_the_events_are_read(tmp_path):
    paths = Home(tmp_path).run("0101-0000-abcd")
    paths.spool.mkdir(parents=True)
    token = "made-up-token-0123456789-0123456789"
    events.storing(paths.home, None)(runner.Event(paths.id, "command", f"echo {token}"))
    secrets = Secrets()
    secrets.add([token])
    secrets.save(paths.secrets)
    assert [event.text for event in events.EventReader(paths, registry.load()).follow()] == ["echo [REDACTED]"]


def test_a_flood_of_commands_is_cut_off_and_the_phases_after_it_are_kept(tmp_path):
    paths = Home(tmp_path).run("0101-0000-abcd")
    paths.spool.mkdir(parents=True)
    store = events.storing(paths.home, None)
    for _ in range(10):
        store(runner.Event(paths.id, "command", "x" * 2**20))
    store(runner.Event(paths.id, "phase", "teardown"))
    stored = (paths.spool / events.EVENTS_FILE).read_text()
    assert len(stored) < 5 * 2**20
    assert "teardown" in stored


@pytest.mark.promise(9)
def test_stop_saves_the_work_and_can_be_repeated(rig, library):
    rig.model.script(*HALF_DONE)
    run = library.submit("Do it", trusted=True)
    rig.wait_for_file("ready")
    record = run.stop()
    assert record.outcome == "cancelled"
    assert "+half" in run.diff()
    assert run.stop() == record
    with pytest.raises(runner.RunnerError) as refused:
        run.apply()
    assert refused.value.code == "result_failed"
    with pytest.raises(runner.UsageError, match="applies only to --verify"):
        run.apply(allow_failed=True, settings={"allow_host": ["example.com"]})

    library.clean(run.id, evidence=True)
    with pytest.raises(runner.UsageError, match="has been removed"):
        run.wait()


@pytest.mark.promise(9)
def test_threads_that_wait_for_a_killed_run_all_get_its_recovered_record(rig, library):
    run = killed_run(rig, library)
    assert run.wait(recover=False).state == "interrupted"
    with ThreadPoolExecutor(3) as pool:
        followed = pool.submit(lambda: list(run.events()))
        records = list(pool.map(run.wait, [None, 120]))
    assert records == [run.record] * 2
    assert run.record.state == "finished"
    assert run.record.outcome == "cancelled"
    assert rig.git("show", f"{run.record.branch}:a.txt") == "half"
    assert phases(followed.result()).count("teardown") == 1
    assert not list(leftovers(rig))


def test_recover_finishes_this_repositorys_runs_and_no_others(rig, library):
    run = killed_run(rig, library)
    assert runner.Runner(repo=rig.make_repo("other"), home=rig.state).recover() == []
    assert library.recover() == [run.record]
    assert run.record.state == "finished"
    assert library.recover(run.id) == run.record


def test_wait_still_recovers_a_run_whose_lock_somebody_held_for_a_while(rig, library, monkeypatch):
    run = killed_run(rig, library)
    start_process = supervisor._start_process
    refusals = [runner.Refusal("run_is_live", "somebody has its lock")]

    def refused_at_first(home, job):
        if refusals:
            raise refusals.pop()
        return start_process(home, job)

    monkeypatch.setattr(supervisor, "_start_process", refused_at_first)
    assert run.wait().state == "finished"
