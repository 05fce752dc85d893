"""What this machine does with a worker's answer. The worker's side is real, and Ray is left out."""

import json

import pytest

from runner.features.cluster import bundle, worker
from runner.features.cluster.remote_run import run_on_worker
from runner.features.cluster.wire import PACK, Order, frame, unframe
from runner.features.demo.model import Shell, hand_off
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


def with_record(**fields):
    def change(frames):
        ending = json.loads(unframe(frames[-1])[1])
        return [*frames[:-1], frame("ending", json.dumps(ending | {"record": ending["record"] | fields}).encode())]

    return change


def with_result(rig, make_commit):
    """Put another commit in the place of the worker's result."""

    def change(frames):
        rig.git("clone", "-q", rig.repo, forged := rig.folder / "forged")
        head = make_commit(forged)
        rig.run("git", "pack-objects", "--revs", forged / "out", stdin=f"{head}\n^origin/main\n".encode(), cwd=forged)
        ending = json.loads(unframe(frames[-1])[1]) | {"head": head}
        pack = frame("file", next(forged.glob("out-*.pack")).read_bytes(), name=PACK)
        kept = [data for data in frames[:-1] if unframe(data)[0].get("name") != PACK]
        return [*kept, pack, frame("ending", json.dumps(ending).encode())]

    return change


def nothing_came_in(rig, record):
    return not record["result_commit"] and not rig.git("branch", "--list", "runner/*") and not rig.git("fsck")


@pytest.mark.promise(7, 8)
def test_paths_the_diff_and_protected_files_are_worked_out_here(rig, send):
    elsewhere = dict.fromkeys(("run_dir", "git_dir", "worktree", "repo", "kept_dir", "branch"), "/not/ours")
    change = with_record(**elsewhere, changed_files=[], next=["not ours"])
    record = send(*EDIT, change=change, protect=["a.txt"], theirs={"protect": []})
    assert (record["outcome"], record["changed_files"]) == ("checks_failed", ["a.txt"])
    assert "/not/ours" not in json.dumps(record) and "not ours" not in record["next"]
    assert "+two" in (rig.state / "runs" / record["id"] / "result.patch").read_text()


@pytest.mark.promise(7)
def test_a_success_that_does_not_show_the_checks_asked_for_is_checked_again_here(send):
    record = send(*EDIT, verify=["grep -q three a.txt"], theirs={"verify": ["true"]})
    assert record["outcome"] == "checks_failed" and record["checks"][0]["command"] == "grep -q three a.txt"


@pytest.mark.promise(8)
@pytest.mark.parametrize(
    "change",
    [
        lambda frames: [frames[0], frame("file", b"x", name="../../../escaped.log"), *frames[1:]],
        with_record(checks=[{"command": "x", "exit_code": 1, "passed": False, "duration_s": 0, "log": "../a.log"}]),
        with_record(id="0101-0000-abcd"),
    ],
    ids=["file name", "log path", "another run"],
)
def test_an_answer_that_points_elsewhere_is_not_accepted(rig, send, change):
    record = send(*EDIT, change=change)
    assert record["outcome"] == "runner_failed" and "not accepted" in record["reason"]
    assert nothing_came_in(rig, record) and not list(rig.folder.rglob("escaped.log"))


@pytest.mark.promise(8)
def test_a_malformed_commit_is_stopped_by_gits_checks(rig, send):
    def malformed(repo):
        text = f"tree {rig.git('rev-parse', 'HEAD^{tree}')}\nauthor nobody\ncommitter nobody\n\nBad\n"
        return rig.run(
            "git", "hash-object", "-wt", "commit", "--literally", "--stdin", stdin=text.encode(), cwd=repo
        ).out.strip()

    record = send(*EDIT, change=with_result(rig, malformed))
    assert record["outcome"] == "runner_failed" and "missingEmail" in record["reason"] and nothing_came_in(rig, record)


@pytest.mark.promise(3, 11)
def test_a_login_that_the_worker_missed_goes_into_quarantine_here(rig, send):
    token = rig.account.issued[0]["access_token"]
    record = send(*EDIT, change=with_result(rig, lambda repo: rig.commit({"a.txt": token}, cwd=repo)))
    assert (record["state"], record["outcome"]) == ("preserved", "credential_leak") and nothing_came_in(rig, record)
    saved = rig.runner("recover", record["id"], "--redact", "--json").json
    assert rig.git("show", f"{saved['branch']}:a.txt") == "[REDACTED]"


@pytest.mark.promise(9, 11)
def test_work_that_the_worker_quarantined_stays_there_and_is_named(rig, send):
    record = send(Shell("cp $CODEX_HOME/auth.json a.txt"), hand_off("a.txt"))
    assert (record["outcome"], record["exit_code"]) == ("credential_leak", 4) and nothing_came_in(rig, record)
    assert "stays on worker.example.com" in record["warnings"][0]
    worker.forget("copy")
    saved = recover(worker.worker_home().run(record["id"]), "redact")
    assert saved.changed_files == ["a.txt"]


def test_a_run_whose_batch_was_killed_is_closed_by_recover(rig, send):
    def killed(frames):
        yield from frames[:-1]
        raise Killed

    with pytest.raises(Killed):
        send(*EDIT, change=killed)
    [record] = rig.runner("recover", "--all", "--json").json
    assert (record["state"], record["outcome"]) == ("finished", "cancelled") and nothing_came_in(rig, record)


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
    assert done.code == 2 and words in done.err
