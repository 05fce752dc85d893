import contextlib
import json
import os
import pty
import signal

import pytest

from evals.aftermath import leftovers, users_files
from runner.features.demo.loopback import Reply
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until
from runner.store.journal import Journal

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
USAGE_LIMIT = Reply.of(429, {"error": {"type": "usage_limit_reached", "resets_at": 4102444800}})
LEASE = ("--trusted", "--auth", "lease", "--json")


def waiting(name):
    return Shell(f"touch {name}; until [ -e go ]; do sleep 0.05; done; rm go {name}")


def file_of(rig, *tasks):
    (rig.folder / "tasks.jsonl").write_text("".join(json.dumps({"task": task}) + "\n" for task in tasks))
    return rig.folder / "tasks.jsonl"


def json_from(child):
    out, _ = child.communicate(timeout=90)
    return json.loads(out)


def outcomes(results):
    return [result.get("outcome") or result["error"]["code"] for result in results]


@pytest.mark.promise(1)
def test_each_task_is_a_run_with_its_own_choices_and_one_failure_stops_no_other(rig):
    old = rig.git("rev-parse", "HEAD")
    new = rig.commit({"b.txt": "b\n"})
    (rig.folder / "tasks.toml").write_text(
        '[defaults]\nverify = "grep -q two a.txt"\nmodel = "from-defaults"\n'
        '[[tasks]]\ntask = "Slow-task"\nname = "The first!"\n'
        '[[tasks]]\ntask = "Fail"\nverify = "test ! -e b.txt"\n'
        '[[tasks]]\ntask = "Older"\nbase = "HEAD~1"\nmodel = "own"\n'
    )
    rig.model.script(*EDIT)
    rig.model.script(waiting("ready"), *EDIT, when="Slow-task")
    before = users_files(rig)
    child = rig.spawn("batch", rig.folder / "tasks.toml", "--jobs", "2", "--model", "typed", *LEASE)
    tree = rig.wait_for_file("ready").parent
    assert wait_until(lambda: sum(record["state"] == "finished" for record in rig.records()) == 2, 90)
    assert rig.runner("batch", rig.folder / "tasks.toml", "--resume", *LEASE).json["error"]["code"] == "batch_is_live"
    (tree / "go").touch()
    records = json_from(child)

    assert child.returncode == 1
    assert outcomes(records) == ["verified", "checks_failed", "verified"]
    assert [record["model"] for record in records] == ["typed", "typed", "own"]
    assert [record["base_commit"] for record in records] == [new, new, old]
    slow, failing, older = records
    assert failing["finished_at"] < older["created_at"]  # two at a time
    assert slow["branch"].startswith("runner/the-first-")
    assert [rig.git("show", f"{record['branch']}:a.txt") for record in records] == ["two"] * 3
    assert users_files(rig) == before
    assert not list(leftovers(rig))


def test_nothing_starts_unless_every_task_can(rig):
    (rig.folder / "tasks.jsonl").write_text('{"task": "Fine"}\n{"task": "Lost", "base": "no-such-ref"}\n')
    done = rig.runner("batch", rig.folder / "tasks.jsonl", *LEASE)
    assert done.code == 3
    assert done.json["error"]["message"].startswith("line 2: --base no-such-ref")
    done = rig.runner("batch", file_of(rig, "Fine", f"Use {rig.tokens[0]}"), *LEASE)
    assert done.json["error"]["code"] == "credential_in_request"
    done = rig.runner("batch", file_of(rig, "One", "Two"), "--dry-run", *LEASE)
    assert [plan["task"] for plan in done.json] == ["One", "Two"]
    assert not rig.records()
    assert not (rig.state / "batches").exists()


def test_a_usage_limit_holds_the_waiting_tasks_and_a_resume_repeats_nothing_that_finished(rig):
    file = file_of(rig, "First", "Limited-task", "Third")
    rig.model.script(*EDIT)
    rig.model.script(USAGE_LIMIT, when="Limited-task")
    notify = ("--notify", f"{rig.model.url}/a-secret-value")
    held = rig.runner("batch", file, "--jobs", "1", "--protect", "src", "--env", "A=a-secret-value", *LEASE, *notify)
    assert held.code == 75
    assert outcomes(held.json) == ["unverified", "usage_limit", "not_started"]
    assert "2100" in held.err
    assert "--resume --trusted" in held.err
    assert len(rig.records()) == 2
    assert b"a-secret-value" not in next(rig.state.glob("batches/*/journal.jsonl")).read_bytes()
    assert rig.runner("batch", file, *LEASE).json["error"]["code"] == "batch_unfinished"
    assert rig.runner("batch", file, "--resume", "--json", env={"A": "b"}).json["error"]["code"] == "bad_variable"
    assert rig.runner("batch", file, "--resume", "--json", "--env", "A=b").json["error"]["code"] == "untrusted"

    rig.model.script(*EDIT, when="Limited-task")
    finished, *_ = held.json
    assert rig.runner("clean", finished["id"], "--evidence").code == 0
    resumed = rig.runner("batch", file, "--resume", "--trusted", "--json", "--env", "A=b")
    assert resumed.code == 0
    assert outcomes(resumed.json) == ["record_removed", "unverified", "unverified"]
    *_, third = resumed.json
    assert third["auth"]["mode"] == "lease"
    assert third["env"] == ["A"]
    assert len(rig.model.conversations) == 4


@pytest.mark.promise(9)
def test_after_a_kill_a_resume_takes_over_the_run_that_lives_and_recovers_the_one_that_died(rig):
    file = file_of(rig, "Lives-on", "Dies-too")
    rig.model.script(waiting("lives"), *EDIT, when="Lives-on")
    rig.model.script(waiting("dies"), when="Dies-too")
    child = rig.spawn("batch", file, "--jobs", "2", *LEASE)
    lives, dies = (rig.wait_for_file(name).parent for name in ("lives", "dies"))
    child.kill()
    child.wait()
    os.kill(Journal.read(rig.state / "runs" / dies.name / "journal.jsonl").written["ledger"]["owner_pid"], 9)

    rig.model.script(*EDIT, when="Dies-too")
    resumed = rig.spawn("batch", file, "--resume", *LEASE)
    assert wait_until(lambda: len(rig.records()) == 3, 90)
    (lives / "go").touch()
    taken_over, run_again = json_from(resumed)
    assert resumed.returncode == 0
    assert taken_over["id"] == lives.name
    assert run_again["id"] != dies.name
    dead = next(record for record in rig.records() if record["id"] == dies.name)
    assert dead["outcome"] == "cancelled"
    assert dead["changed_files"] == ["dies"]
    assert len(rig.model.conversations) == 3
    assert not list(leftovers(rig))


@pytest.mark.promise(4, 9)
def test_copies_take_turns_without_timing_out_and_ctrl_c_saves_what_is_in_flight(rig):
    rig.model.script(waiting("ready"))
    terminal, its_end = pty.openpty()
    os.set_blocking(terminal, False)
    file = file_of(rig, "One\x1b[2J", "Two", "Three")
    shown = bytearray()

    def shows(words):
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(terminal, 1 << 16))
        return words in shown

    arguments = ("batch", file, "--trusted", "--jobs", "2", "--lock-wait", "0", "--json")
    child = rig.spawn(*arguments, stderr=its_end, env={"TERM": "xterm"})
    assert wait_until(lambda: shows(b"  waiting  ") and any(rig.state.glob("worktrees/*/ready")), 90), shown
    child.send_signal(signal.SIGINT)
    assert wait_until(lambda: shows(b"--resume"), 90), shown
    records = json_from(child)
    assert child.returncode == 130
    assert outcomes(records) == ["cancelled", "cancelled", "not_started"]
    assert sorted(record["changed_files"] for record in records if "id" in record) == [[], ["ready"]]
    assert b"will take turns" in shown
    assert b"2 running, 1 waiting" in shown
    assert b"\x1b[2J" not in shown
    assert not list(leftovers(rig))
    os.close(terminal)
    os.close(its_end)


def test_a_token_that_no_longer_outlives_a_run_holds_the_waiting_tasks(rig):
    edit, finish = EDIT

    def shorten(conversation):
        rig.account.log_in(rig.codex_home, lifetime_s=600)
        return edit

    rig.model.script(shorten, finish)
    done = rig.runner("batch", file_of(rig, "One", "Two"), "--jobs", "1", *LEASE)
    assert done.code == 75
    assert outcomes(done.json) == ["unverified", "not_started"]
    assert "runner auth refresh" in done.err
