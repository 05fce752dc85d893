"""An accepted task runs once, whatever happens to the server."""

import json
import os
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import urllib3

from runner.features.demo.loopback import Reply
from runner.features.demo.model import Pause, Shell, hand_off
from runner.process import wait_until
from runner.store.journal import Journal

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
UNTIL_GO = Shell("touch ready; until [ -e go ]; do sleep 0.05; done; rm ready go")


def at_once(send, count):
    """What each call returned, or `None` where the connection broke."""
    gate = threading.Barrier(count)

    def call(number):
        gate.wait()
        try:
            return send(number)
        except urllib3.exceptions.HTTPError:
            return None

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


def test_200_requests_at_once_lose_and_double_nothing_across_a_kill(rig, serve):
    rig.model.script(*EDIT)
    rig.model.script(UNTIL_GO, *EDIT, when="The first task")
    server = serve("--trusted")
    first = server.accepted("The first task")
    tree = rig.wait_for_file("ready").parent
    answered = []

    def submit(number):
        return server.accepted(f"Task {number}.", key=f"key-{number}")

    def submit_and_kill_midway(number):
        run_id = submit(number)
        answered.append(run_id)
        if len(answered) >= 40:
            server.process.kill()
        return run_id

    before = at_once(submit_and_kill_midway, 200)
    assert server.process.wait(30) == -signal.SIGKILL

    server = serve("--trusted")
    assert set(answered) <= {one["id"] for one in server.send("GET", "/runs").json()}
    # Every client sends again, twice at the same moment, whether or not it had an answer.
    twice = at_once(lambda number: submit(number // 2), 400)
    ids = twice[::2]
    ids_of_the_repeats = twice[1::2]
    assert ids == ids_of_the_repeats
    assert None not in ids
    assert len(set(ids)) == 200
    assert all(earlier in (None, run_id) for earlier, run_id in zip(before, ids, strict=True))
    queue = [one["id"] for one in server.send("GET", "/runs").json()]
    assert sorted(queue) == sorted([first, *ids])

    _, *waiting = queue
    kept = [waiting[0], waiting[len(waiting) // 2], waiting[-1]]
    dropped = [run_id for run_id in ids if run_id not in kept]
    assert at_once(lambda number: server.cancel(dropped[number]).status, 197) == [200] * 197
    server.kill()
    (tree / "go").touch()
    server = serve("--trusted")

    records = [server.ended(run_id) for run_id in (first, *kept)]
    _, *kept_records = records
    assert [record["outcome"] for record in records] == ["unverified"] * 4
    assert [record["task"] for record in kept_records] == [f"Task {ids.index(run_id)}." for run_id in kept]
    assert records == sorted(records, key=lambda record: record["created_at"])
    assert {server.status(run_id)["outcome"] for run_id in dropped} == {"cancelled"}
    assert len(rig.records()) == len(rig.model.conversations) == 4
    assert server.send("GET", "/runs").json() == []


def test_a_run_that_died_with_the_server_is_recovered_and_not_run_again(rig, serve, receiver):
    rig.model.script(*EDIT)
    rig.model.script(Shell("echo half > a.txt; touch ready"), Pause(170), when="Slow")
    server = serve("--trusted", "--notify", receiver.url)
    slow = server.accepted("Slow")
    following = server.accepted("Next")
    rig.wait_for_file("ready")
    server.kill()
    os.kill(Journal.read(rig.state / "runs" / slow / "journal.jsonl").written["ledger"]["owner_pid"], signal.SIGKILL)

    server = serve("--trusted", "--notify", receiver.url)
    record = server.ended(slow)
    assert record["state"] == "finished"
    assert record["outcome"] == "cancelled"
    assert rig.git("show", f"{record['branch']}:a.txt") == "half"
    assert server.ended(following)["outcome"] == "unverified"
    assert [request.json()["id"] for request in receiver.requests] == [slow, following]
    assert len(rig.model.conversations) == 2


def test_a_kill_at_any_step_of_starting_leads_to_one_run(rig, serve):
    rig.model.script(*EDIT)
    rig.model.script(UNTIL_GO, *EDIT, when="Opened")
    server = serve("--trusted")
    opened = server.accepted("Opened")
    tree = rig.wait_for_file("ready").parent
    not_spawned, half_made, cancelled = ids = [server.accepted(f"Task {number}") for number in range(3)]
    server.kill()
    # The moments are too short to hit with a signal, so the files are put as each would leave them.
    with closing(sqlite3.connect(next(rig.state.glob("serve/*/queue.sqlite")))) as database, database:
        database.execute("UPDATE tickets SET stage = 'starting', cancel_wanted = (id = ?)", [cancelled])
    for folder in ("private", "runs"):
        (rig.state / folder / half_made).mkdir()

    server = serve("--trusted")
    (tree / "go").touch()
    assert [server.ended(run_id)["outcome"] for run_id in (opened, *ids)] == ["unverified"] * 3 + ["cancelled"]
    assert {record["id"] for record in rig.records()} == {opened, not_spawned, half_made}
    assert len(rig.model.conversations) == 3


def test_jobs_run_side_by_side_and_a_signal_answers_those_who_wait(rig, serve):
    rig.model.script(UNTIL_GO, *EDIT)
    server = serve("--trusted", "--auth", "lease", "--jobs", "2")
    running = [server.accepted("One"), server.accepted("Two")]
    assert wait_until(lambda: len(list(rig.state.glob("worktrees/*/ready"))) == 2, 90)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.submit, "Three", wait=True)
        assert wait_until(lambda: len(server.send("GET", "/runs").json()) == 3, 30)
        server.process.send_signal(signal.SIGINT)
        assert waiting.result().status == 202
        assert waiting.result().json()["state"] == "queued"
    assert server.process.wait(30) == 0
    assert "3 tasks open" in server.log
    for run_id in running:
        (rig.state / "worktrees" / run_id / "go").touch()
        assert rig.runner("wait", run_id).code == 0


def test_tasks_are_held_and_not_burned_while_trust_has_lapsed_or_after_a_usage_limit(rig, serve):
    rig.model.script(Reply.of(429, {"error": {"type": "usage_limit_reached"}}))
    assert rig.runner("trust").code == 0
    server = serve()
    (rig.repo / "runner.toml").write_text('allow_host = ["example.com"]\n')
    first = server.accepted("One")
    second = server.accepted("Two")
    assert "runner trust" in server.held_because(first)
    assert not rig.records()

    (rig.repo / "runner.toml").unlink()
    assert server.ended(first)["outcome"] == "usage_limit"
    later = server.send("GET", f"/runs/{second}?wait=2").json()
    assert later["state"] == "queued"
    assert "usage limit" in later["waiting_for"]


def test_a_task_that_holds_the_login_is_refused_alone_and_erased(rig, serve):
    server = serve("--trusted")
    secret = rig.tokens[0]
    reply = server.submit(f"Use {secret}", wait=True)
    assert reply.status == 200
    assert reply.json()["outcome"] == "runner_failed"
    assert "your login" in reply.json()["reason"]
    assert secret not in json.dumps(reply.json()) + server.log
    assert not [path for path in rig.state.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_a_run_of_the_users_is_out_of_reach_and_tasks_wait_while_it_has_the_login(rig, serve):
    rig.model.script(*EDIT)
    rig.model.script(UNTIL_GO, *EDIT, when="By hand")
    server = serve("--trusted", "--lock-wait", "0")
    by_hand = rig.spawn("start", "--trusted", "By hand")
    tree = rig.wait_for_file("ready").parent
    queued = server.accepted("From the webhook")
    assert tree.name in server.held_because(queued)
    for name in (tree.name, tree.name[:6], "last", "%2E%2E"):
        for method, ending in (("GET", ""), ("GET", "/report"), ("POST", "/cancel")):
            assert server.send(method, f"/runs/{name}{ending}").json()["error"]["code"] == "no_such_run"
    (tree / "go").touch()
    assert by_hand.wait(90) == 0
    assert server.ended(queued)["outcome"] == "unverified"
