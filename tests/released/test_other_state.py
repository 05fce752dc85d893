"""Trust, caches, batches, queues and logs that a release stored."""

from tests.released.checks import EDIT, answer, assert_nothing_is_left, saved
from tests.released.private import Shell, hand_off
from tests.released.server import Server


def test_trust_still_covers_the_repositorys_settings_and_included_files(rig, restore):
    restore("trust")
    rig.model.script(Shell("echo two > a.txt; echo $GREETING $(cat .env) > seen.txt"), hand_off("a.txt", "seen.txt"))
    record = answer(rig, "start", "Count to two")
    assert record["outcome"] == "verified"
    assert record["auth"]["mode"] == "lease"
    assert saved(rig, record, "seen.txt") == "hello COLOUR=green"
    assert record["deadlines"]["idle_timeout"] == 7 * 60, "from the user's own config"


def test_trust_keeps_its_limits(rig, restore):
    restore("trust")
    rig.git("update-ref", "refs/remotes/origin/fix", "main")
    rig.git("branch", "--track", "fix", "origin/fix")
    assert answer(rig, "start", "--dry-run", "--base", "fix", "Go on")["trusted"], "its remote was known"
    assert refusal(rig, "--base", "from-a-stranger") == "untrusted_base"
    with (rig.repo / "runner.toml").open("a") as file:
        file.write("web_search = true\n")
    assert refusal(rig) == "trust_lapsed"


def refusal(rig, *arguments):
    return answer(rig, "start", "--dry-run", *arguments, "Go on", code=3)["error"]["code"]


def test_a_run_and_clean_work_with_a_stored_environment_there(rig, restore):
    """It is a cache, so the run may use it or build another."""
    restore("environment")
    [old] = rig.state.glob("cache/environments/*")
    record = rig.start(*EDIT, args=("--verify", "grep -qx dependency build/dep.txt && test -f ~/download.txt"))
    assert record["outcome"] == "verified"
    assert saved(rig, record, "a.txt") == "two"
    assert answer(rig, "clean")["refused"] == []
    assert not old.exists()


def test_a_batch_resumes_with_its_options_and_repeats_no_finished_task(rig, restore):
    restore("batch")
    before = {record["task"]: record["id"] for record in answer(rig, "ls")}
    tasks = rig.folder / "tasks.toml"
    assert answer(rig, "batch", tasks, code=3)["error"]["code"] == "batch_unfinished"

    rig.model.script(*EDIT)
    finished, repeated, waiting = answer(rig, "batch", tasks, "--resume")
    assert finished["id"] == before["First task"]
    assert repeated["id"] != before["Second task"]
    assert saved(rig, repeated, "a.txt") == "two"
    assert saved(rig, waiting, "a.txt") == "two"
    assert waiting["outcome"] == "verified"
    assert waiting["auth"]["mode"] == "lease"
    assert saved(rig, answer(rig, "show", before["Second task"]), "a.txt") == "half"
    assert_nothing_is_left(rig)


def test_a_webhook_queue_is_taken_up_with_its_token_and_its_keys(rig, restore):
    restore("webhook")
    [token_file] = rig.state.glob("serve/*/token")
    token = token_file.read_text().strip()
    rig.model.script(*EDIT)
    server = Server(rig, "--verify", "grep -qx two a.txt")
    assert server.token == token
    assert server.greeting["resumed"] == 2

    def ending(task, key):
        reply = server.submit(task, key)
        assert reply.headers["idempotent-replayed"] == "true"
        return server.wait(reply.json()["id"])

    assert ending("First task", "finished")["outcome"] == "verified"
    assert ending("Fourth task", "cancelled")["outcome"] == "cancelled"
    assert saved(rig, ending("Second task", "interrupted"), "a.txt") == "half"
    queued = ending("Third task", "queued")
    assert queued["outcome"] == "verified"
    assert saved(rig, queued, "a.txt") == "two"
    assert len(rig.model.conversations) == 1, "no other task is run again"
    assert server.submit("Another task", "finished").json()["error"]["code"] == "key_reused"
    assert_nothing_is_left(rig)


def test_the_snippet_log_is_read_and_a_killed_snippet_is_closed(rig, restore):
    restore("snippets")
    [finished] = answer(rig, "executions", "--task-id", "finished")
    assert finished["code"] == "echo 42\n"
    assert answer(rig, "executions", finished["execution_id"])["stdout"] == "42\n"
    [killed] = answer(rig, "executions", "--task-id", "interrupted")
    assert killed["status"] == "interrupted"

    answer(rig, "recover")
    assert answer(rig, "executions", killed["execution_id"])["status"] == "error"
    assert list(rig.state.glob("snippets/open/*")) == []

    assert rig.runner("exec", "-", "--lang", "shell", "--task-id", "finished", stdin=b"echo 43\n").code == 0
    assert {entry["stdout"] for entry in answer(rig, "executions", "--task-id", "finished")} == {"42\n", "43\n"}
