"""What this machine does with a worker's answer. The worker's side is real, and Ray is left out."""

import json

import pytest

from runner.features.batch.flow import worker_failed
from runner.features.cluster import bundle, worker
from runner.features.cluster.remote_run import run_on_worker, worker_lost
from runner.features.cluster.wire import PACK, Order, frame, unframe
from runner.features.demo.model import Shell, hand_off
from runner.models import RunRecord
from runner.preflight.planner import examine
from runner.preflight.request import Request
from runner.runs.ownership import opened
from runner.runs.recover import recover
from runner.runs.stop_signal import StopSignal
from runner.store.home import Home
from runner.store.records import read_record

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))


class Killed(BaseException):
    pass


class Frames:
    def __init__(self, frames):
        self.receive = iter(frames).__next__

    def withdraw(self):
        pass


@pytest.fixture
def send(rig, monkeypatch):
    for name, value in (rig.env | {"RUNNER_HOME": str(rig.state)}).items():
        monkeypatch.setenv(name, value)
    home = Home.current()

    def send(*steps, change=lambda frames: frames, theirs=None, **flags):
        """``theirs`` replaces settings on the worker alone."""
        rig.model.script(*steps)
        request = Request("Do it", rig.repo, {"auth": "lease", **flags}, trusted=True)
        plan = examine(request, home).plan().model_copy(update={"run_id": home.new_run().id})

        def submit(lease):
            sent = plan.model_copy(update={"settings": plan.settings.model_copy(update=theirs)})
            order = Order(plan=sent, lease=lease, repository="copy", shallow=None)
            frames = worker.execute(order, lambda: bundle.pack(home, plan.source, [plan.source.base_commit]))
            return Frames(change([frame("started", node="n", host="worker.example.com"), *frames]))

        with opened(home, plan, None, (stop_signal := StopSignal()).cancellation) as run:
            run_on_worker(run, submit, stop_signal)
        return read_record(run.context.paths)

    return send


def ending_in(data):
    _, payload = unframe(data)
    return json.loads(payload)


def name_in(data):
    header, _ = unframe(data)
    return header.get("name")


def with_a_file_that_escapes(frames):
    started, *rest = frames
    return [started, frame("file", b"x", name="../../../escaped.log"), *rest]


def with_record(**fields):
    def change(frames):
        *earlier, last = frames
        ending = ending_in(last)
        return [*earlier, frame("ending", json.dumps(ending | {"record": ending["record"] | fields}).encode())]

    return change


def with_result(rig, make_commit):
    """Put another commit in the place of the worker's result."""

    def change(frames):
        rig.git("clone", "-q", rig.repo, forged := rig.folder / "forged")
        head = make_commit(forged)
        rig.run("git", "pack-objects", "--revs", forged / "out", stdin=f"{head}\n^origin/main\n".encode(), cwd=forged)
        *earlier, last = frames
        ending = ending_in(last) | {"head": head}
        pack = frame("file", next(forged.glob("out-*.pack")).read_bytes(), name=PACK)
        kept = [data for data in earlier if name_in(data) != PACK]
        return [*kept, pack, frame("ending", json.dumps(ending).encode())]

    return change


def what_came_in(rig, record):
    return list(filter(None, [record["result_commit"], rig.git("branch", "--list", "runner/*"), rig.git("fsck")]))


@pytest.mark.promise(7, 8)
def test_paths_the_diff_and_protected_files_are_worked_out_here(rig, send):
    elsewhere = dict.fromkeys(("run_dir", "git_dir", "worktree", "repo", "kept_dir", "branch"), "/not/ours")
    change = with_record(**elsewhere, changed_files=[], next=["not ours"])
    record = send(*EDIT, change=change, protect=["a.txt"], theirs={"protect": []})
    assert record["outcome"] == "checks_failed"
    assert record["changed_files"] == ["a.txt"]
    assert "/not/ours" not in json.dumps(record)
    assert "not ours" not in record["next"]
    assert "+two" in (rig.state / "runs" / record["id"] / "result.patch").read_text()


@pytest.mark.promise(7, 9)
def test_a_file_outside_a_sparse_checkout_comes_back_and_is_not_vouched_for(rig, send):
    rig.git("sparse-checkout", "set", "src")
    record = send(Shell("mkdir docs; echo new > docs/new.txt"), hand_off("docs/new.txt"), verify=["test ! -e docs"])
    assert (record["outcome"], record["reason_code"]) == ("unverified", "outside_sparse_checkout")
    assert rig.git("show", f"{record['branch']}:docs/new.txt") == "new"


@pytest.mark.promise(7)
def test_a_success_that_does_not_show_the_checks_asked_for_is_checked_again_here(send):
    record = send(*EDIT, verify=["grep -q three a.txt"], theirs={"verify": ["true"]})
    assert record["outcome"] == "checks_failed"
    assert [check["command"] for check in record["checks"]] == ["grep -q three a.txt"]


@pytest.mark.promise(8)
@pytest.mark.parametrize(
    "change",
    [
        with_a_file_that_escapes,
        with_record(checks=[{"command": "x", "exit_code": 1, "passed": False, "duration_s": 0, "log": "../a.log"}]),
        with_record(id="0101-0000-abcd"),
    ],
    ids=["file name", "log path", "another run"],
)
def test_an_answer_that_points_elsewhere_is_not_accepted(rig, send, change):
    record = send(*EDIT, change=change)
    assert record["outcome"] == "runner_failed"
    assert "not accepted" in record["reason"]
    assert not what_came_in(rig, record)
    assert not list(rig.folder.rglob("escaped.log"))


@pytest.mark.promise(8)
def test_a_malformed_commit_is_stopped_by_gits_checks(rig, send):
    def malformed(repo):
        text = f"tree {rig.git('rev-parse', 'HEAD^{tree}')}\nauthor nobody\ncommitter nobody\n\nBad\n"
        return rig.run(
            "git", "hash-object", "-wt", "commit", "--literally", "--stdin", stdin=text.encode(), cwd=repo
        ).out.strip()

    record = send(*EDIT, change=with_result(rig, malformed))
    assert record["outcome"] == "runner_failed"
    assert "missingEmail" in record["reason"]
    assert not what_came_in(rig, record)


@pytest.mark.promise(3, 11)
def test_a_login_that_the_worker_missed_goes_into_quarantine_here(rig, send):
    token = rig.account.issued[0]["access_token"]
    record = send(*EDIT, change=with_result(rig, lambda repo: rig.commit({"a.txt": token}, cwd=repo)))
    assert record["state"] == "preserved"
    assert record["outcome"] == "credential_leak"
    assert not what_came_in(rig, record)
    saved = rig.runner("recover", record["id"], "--redact", "--json").json
    assert rig.git("show", f"{saved['branch']}:a.txt") == "[REDACTED]"


@pytest.mark.promise(9, 11)
def test_work_that_the_worker_quarantined_stays_there_and_is_named(rig, send):
    record = send(Shell("cp $CODEX_HOME/auth.json a.txt"), hand_off("a.txt"))
    assert record["outcome"] == "credential_leak"
    assert record["exit_code"] == 4
    assert not what_came_in(rig, record)
    assert any("stays on worker.example.com" in warning for warning in record["warnings"])
    worker.forget("copy")
    saved = recover(worker.worker_home().run(record["id"]), "redact")
    assert saved.changed_files == ["a.txt"]


def lost(frames):
    started, *_ = frames
    yield started
    raise worker_lost("NodeDiedError")


def refused(frames):
    started, *_ = frames
    return [started, frame("refused", message="it has another version", fix="install this one")]


@pytest.mark.parametrize(("change", "code"), [(lost, "worker_lost"), (refused, "worker_unfit")])
def test_a_workers_failure_has_a_code_and_does_not_count_against_the_task(send, change, code):
    record = send(*EDIT, change=change)
    assert record["outcome"] == "runner_failed"
    assert record["reason_code"] == code
    assert worker_failed(RunRecord(**record))
    as_first_released = {key: value for key, value in record.items() if key != "reason_code"}
    assert worker_failed(RunRecord(**as_first_released))


def test_a_worker_cannot_get_its_task_run_again_by_what_it_says(send):
    change = with_record(outcome="runner_failed", reason="the worker was lost", reason_code="worker_lost")
    record = send(*EDIT, change=change)
    assert record["outcome"] == "runner_failed"
    assert not worker_failed(RunRecord(**record))


def test_a_run_whose_batch_was_killed_is_closed_by_recover(rig, send):
    def killed(frames):
        *before_the_ending, _ = frames
        yield from before_the_ending
        raise Killed

    with pytest.raises(Killed):
        send(*EDIT, change=killed)
    [record] = rig.runner("recover", "--all", "--json").json
    assert record["state"] == "finished"
    assert record["outcome"] == "cancelled"
    assert not what_came_in(rig, record)


@pytest.mark.promise(4)
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--ray", "127.0.0.1:1"), "would send your refresh token"),
        (("--ray", "127.0.0.1:1", "--auth", "lease", "--ro", "src"), "this machine's files"),
        (("--ray", "auto", "--auth", "lease"), "is not HOST:PORT"),
    ],
)
def test_what_cannot_travel_is_refused(rig, options, words):
    (rig.folder / "tasks.jsonl").write_text('{"task": "One"}')
    done = rig.runner("batch", rig.folder / "tasks.jsonl", "--trusted", "--dry-run", *options)
    assert done.code == 2
    assert words in done.err


def test_a_worker_stores_the_environment_of_the_users_own_base_until_the_batch_ends(send):
    assert send(*EDIT, setup=["mkdir build"])["environment"] is not None
    [stored] = worker.worker_home().cache.glob("environments/*")
    worker.forget("copy")
    assert not stored.exists()
