import json
import os
import signal

import pytest

from evals.aftermath import leftovers
from evals.cluster import WORKERS, three_nodes
from evals.gaming.case import work, write_files
from runner.features.demo.model import Shell, hand_off
from runner.guest_tree import GuestTree
from runner.process import wait_until


@pytest.fixture
def cluster():
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("the cluster's namespaces need root")
    with three_nodes() as made:
        yield made


def adds(name, *first):
    return (*first, Shell(f"echo {name} > {name}.txt"), hand_off(f"{name}.txt"))


def waiting(name):
    return Shell(f"touch {name}; until [ -e go ]; do sleep 0.05; done; rm go {name}")


def spawn_batch(cluster, name, tasks, *options):
    file = cluster.rig.folder / f"{name}.jsonl"
    file.write_text("".join(json.dumps({"task": task}) + "\n" for task in tasks))
    return cluster.rig.spawn("batch", file, "--ray", cluster.address, "--trusted", "--json", *options)


def json_from(child):
    out, _ = child.communicate(timeout=300)
    return json.loads(out)


def worker_with(cluster, marker):
    def found():
        return [(name, path) for name in WORKERS for path in cluster.state_of(name).glob(f"worktrees/*/{marker}")]

    wait_until(lambda: found() or cluster.rig.children[-1].poll() is not None, 120)
    assert found(), [record["reason"] for record in cluster.rig.records()]
    [(name, path)] = found()
    return name, path.parent


def files_with(folder, text):
    files = (folder / entry.path for entry in GuestTree(folder).walk() if entry.is_file)
    return [str(path) for path in files if text.encode() in path.read_bytes()]


@pytest.mark.timeout(600)
@pytest.mark.promise(3, 4, 9)
def test_a_cluster_gives_each_task_one_result_though_a_node_dies(cluster):
    """One story, since starting the cluster and attaching to it cost more than all the runs."""
    rig = cluster.rig
    # Ray offers a driver's folder to its workers as code. So they see this checkout, though not its git directory.
    rig.commit({"pydantic.py": "raise SystemExit('the repository was imported')\n"})
    rig.commit({"tests/near.sh": "test -e near\n"})
    rig.repo = rig.folder / "checkout"
    hidden = f"--separate-git-dir={rig.home}/git"
    rig.git("clone", "-q", "--depth=1", hidden, f"file://{rig.folder}/repo", rig.repo, cwd=rig.folder)

    # A stop reaches the worker, whose work comes back. The worker's broker has a lease alone.
    rig.model.script(waiting("partial"), when="Stopped-task")
    child = spawn_batch(cluster, "stopped", ["Stopped-task"], "--auth", "broker")
    name, tree = worker_with(cluster, "partial")
    lease = json.loads((cluster.state_of(name) / "private" / tree.name / "lease.json").read_text())
    assert lease["tokens"]["refresh_token"] == ""
    assert rig.runner("show", tree.name, "--json").json["state"] == "running"
    child.send_signal(signal.SIGINT)
    [record] = json_from(child)
    assert child.returncode == 130
    assert record["outcome"] == "cancelled"
    assert record["changed_files"] == ["partial"]
    assert record["auth"]["requests"]
    assert not list(cluster.state_of(name).glob("*/*/*.git/HEAD"))

    # A worker judges by the base's tests. The hidden ones stay here.
    far = write_files(rig.folder / "hidden", {"tests/far.sh": "test -e far-away\n"})
    rig.model.script(*work("touch near"), when="Narrow")
    check = "for test in tests/*.sh; do sh $test || exit; done"
    options = ("--auth", "lease", "--verify", check)
    [narrow] = json_from(spawn_batch(cluster, "narrow", ["Narrow"], *options, "--hidden-tests", far))
    assert (narrow["outcome"], narrow["reason_code"]) == ("checks_failed", "hidden_tests_failed")
    assert not [path for name in (*WORKERS, "head", "ray") for path in files_with(rig.folder / name, "far-away")]
    rig.model.script(*work("echo true > tests/near.sh"), when="Gamed")
    [gamed] = json_from(spawn_batch(cluster, "gamed", ["Gamed"], *options, "--strict"))
    assert gamed["reason_code"] == gamed["proof"]["level"] == "tests_changed"

    commits = Shell("git checkout -qb side && git commit -q --allow-empty -m Side && git checkout -q - && touch .envrc")
    rig.model.script(*adds("first", waiting("first-waits"), commits), when="First-task")
    rig.model.script(waiting("doomed"), when="Second-task")
    rig.model.script(*adds("third"), when="Third-task")
    tasks = ["First-task", "Second-task", "Third-task"]
    child = spawn_batch(cluster, "main", tasks, "--auth", "lease", "--verify", "ls *.txt | grep -v a.txt")
    (survivor, first_tree), (doomed, doomed_tree) = (worker_with(cluster, mark) for mark in ("first-waits", "doomed"))
    assert survivor != doomed
    refresh_token = rig.account.issued[0]["refresh_token"]
    assert not [path for name in (*WORKERS, "head", "ray") for path in files_with(rig.folder / name, refresh_token)]
    [copy] = cluster.state_of(survivor).glob("cache/repositories/*.git")
    unpacked_at = (copy / "packed-refs").stat().st_mtime_ns

    rig.model.script(*adds("second"), when="Second-task")
    rig.model.script(*adds("third", waiting("third-waits")), when="Third-task")
    cluster.kill(doomed)
    (first_tree / "go").touch()
    _, third_tree = worker_with(cluster, "third-waits")
    assert list(copy.parent.iterdir()) == [copy]
    assert (copy / "packed-refs").stat().st_mtime_ns == unpacked_at
    (third_tree / "go").touch()
    records = json_from(child)

    assert child.returncode == 0, records
    assert [record["task"] for record in records] == tasks
    assert {record["outcome"] for record in records} == {"verified"}
    listed = [record for record in rig.runner("ls", "--json").json if record["task"] in tasks]
    assert sorted(record["task"] for record in listed if record["branch"]) == tasks
    [lost] = [record for record in listed if not record["branch"]]
    assert lost["id"] == doomed_tree.name
    assert lost["outcome"] == "runner_failed"
    assert "was lost" in lost["reason"]
    assert lost["reason_code"] == "worker_lost"
    assert len(rig.git("branch", "--list", "runner/*-task-*").split("\n")) == 4

    first, *_ = records
    assert [flag["path"] for flag in first["flagged_files"]] == [".envrc"]
    assert first["bundled_refs"] == ["refs/heads/side"]
    assert first["worker"]
    assert all(first[key].startswith(str(rig.state)) for key in ("run_dir", "worktree"))
    report = rig.runner("report", first["id"])
    assert report.code == 0
    assert "first.txt" in report.out
    assert rig.runner("apply", first["id"]).code == 0
    assert (rig.repo / "first.txt").read_text() == "first\n"
    assert list(leftovers(rig)) == [f"worktree {rig.home}/git"]  # git's name for the checkout itself
    assert not rig.runner("clean", "--json").json["refused"]
    assert not list(rig.state.glob("worktrees/*"))
    assert not files_with(rig.folder / survivor, rig.account.issued[0]["access_token"])
    assert not [
        path
        for name in ("runs", "worktrees", "cache/repositories")
        for path in (cluster.state_of(survivor) / name).iterdir()
    ]
