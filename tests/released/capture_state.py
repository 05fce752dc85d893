"""Have a build write each kind of state, and store it in a folder. fixtures/stored_runs/README.md has the command."""

import json
import shutil
import sys
import time
from pathlib import Path

import psutil

from evals import faults
from evals.rig import ROOT, rigged
from tests.released import archive
from tests.released.placeholders import SETUP
from tests.released.private import Shell, hand_off
from tests.released.server import Server

_FIFTY_YEARS_S = 50 * 365 * 86400
_CHECK = ("--verify", "grep -qx two a.txt")
_WITH_ENVIRONMENT = ("--setup", SETUP, "--verify", "grep -qx two a.txt && grep -qx dependency build/dep.txt")
_EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
_COMMIT_AND_EDIT = Shell(
    "echo two > a.txt && git commit -qam 'Count to two' && echo new > new.txt"
    " && mkdir -p build && echo built > build/out.txt"
)
_WHOLE_TASK = (_COMMIT_AND_EDIT, hand_off("a.txt", "new.txt"))
_HANG = Shell("touch ready; sleep 600")

_RUNNER_TOML = """\
verify = ["grep -qx two a.txt"]
env = ["GREETING=hello"]
allow_host = ["example.com"]
auth = "lease"
attempts = 2
timeout = "45m"
allow_empty = true
"""
_TASKS_TOML = """\
[[tasks]]
name = "finished"
task = "First task"

[[tasks]]
name = "interrupted"
task = "Second task"

[[tasks]]
name = "waiting"
task = "Third task"
"""


def finished(rig):
    rig.commit({"runner.toml": _RUNNER_TOML})
    rig.start(*_WHOLE_TASK, args=("--verify", "test -f new.txt"), task="Count to two")


def killed_while_working(rig):
    rig.model.script(_COMMIT_AND_EDIT, _HANG)
    rig.spawn("start", "--trusted", *_WITH_ENVIRONMENT, "Count to two")
    _kill_hanging_run(rig)


def killed_before_saving(rig):
    _kill_after(rig, "agent.ended", _WHOLE_TASK, *_WITH_ENVIRONMENT)


def killed_while_saving(rig):
    _kill_after(rig, "result.built", _WHOLE_TASK, *_CHECK)


def killed_in_place(rig):
    _kill_after(rig, "agent.ended", _EDIT, "--workspace", ".", *_CHECK)


def killed_in_scratch(rig):
    _kill_after(rig, "agent.ended", _EDIT, "--scratch", *_CHECK)


def auth_changed(rig):
    rig.account.log_in(rig.codex_home, lifetime_s=60)
    assert rig.start(*_EDIT, args=_CHECK)["outcome"] == "auth_changed"


def credential_leak(rig):
    leak = Shell("echo two > a.txt && cp $CODEX_HOME/auth.json debug.json && git add -A && git commit -qm Debug")
    assert rig.start(leak, hand_off("a.txt", "debug.json"), args=_CHECK)["outcome"] == "credential_leak"


def trust(rig):
    """With the user's own config, and the branch of an untrusted run, which that trust does not cover."""
    rig.git("remote", "add", "origin", "https://git.example.com/shop.git")
    rig.model.script(*_EDIT)
    _succeed(rig, "start", "--untrusted", "--auth", "broker", "--branch", "from-a-stranger", "Count to two")
    _succeed(rig, "clean")
    rig.commit({"runner.toml": _RUNNER_TOML, ".worktreeinclude": ".env\n", ".gitignore": "build/\n.env\n"})
    (rig.repo / ".env").write_text("COLOUR=green\n")
    (rig.state / "config.toml").write_text('idle_timeout = "7m"\n')
    _succeed(rig, "trust")


def environment(rig):
    rig.commit({"runner.toml": f"setup = [{json.dumps(SETUP)}]\n"})
    _succeed(rig, "trust")
    _succeed(rig, "prepare")


def batch(rig):
    _succeed(rig, "trust")
    (rig.folder / "tasks.toml").write_text(_TASKS_TOML)
    rig.model.script(*_EDIT)
    rig.model.script(Shell("echo half > a.txt"), _HANG, when="Second task")
    rig.spawn("batch", rig.folder / "tasks.toml", "--jobs", "1", "--auth", "lease", *_CHECK)
    _kill_hanging_run(rig)


def webhook(rig):
    """Each task's idempotency key says how it stands."""
    _succeed(rig, "trust")
    rig.model.script(*_EDIT)
    rig.model.script(Shell("echo half > a.txt"), _HANG, when="Second task")
    server = Server(rig, *_CHECK)
    server.submit("First task", "finished")
    server.submit("Second task", "interrupted")
    server.submit("Third task", "queued")
    unwanted = server.submit("Fourth task", "cancelled").json()
    server.send("POST", f"/runs/{unwanted['id']}/cancel")
    _kill_hanging_run(rig)


def snippets(rig):
    _succeed(rig, "exec", "-", "--lang", "shell", "--task-id", "finished", stdin=b"echo 42\n")
    hanging = rig.repo / "hang.sh"
    hanging.write_text("touch ready; sleep 600\n")
    child = rig.spawn("exec", hanging, "--task-id", "interrupted")
    while not any(rig.state.glob("snippets/**/ready")):
        assert child.poll() is None, "the snippet ended early"
        time.sleep(0.05)
    _kill(psutil.Process(child.pid))


SCENARIOS = (
    *(finished, killed_while_working, killed_before_saving, killed_while_saving, killed_in_place, killed_in_scratch),
    *(auth_changed, credential_leak, trust, environment, batch, webhook, snippets),
)


def _succeed(rig, *arguments, **options):
    done = rig.runner(*arguments, **options)
    assert done.code == 0, done


def _kill_hanging_run(rig):
    """And first whatever started it, which would otherwise recover it."""
    run_id = rig.wait_for_file("ready").parent.name
    owner = psutil.Process(rig.runner("diagnose", run_id, "--json").json["owner_pid"])
    for child in rig.children:
        if child.pid != owner.pid:
            child.kill()
            child.wait()
    _kill(owner)


def _kill(process):
    guests = process.children(recursive=True)
    process.kill()
    psutil.wait_procs(guests, timeout=3)


def _kill_after(rig, step, script, *arguments):
    """A fault is set by a step's number, so a whole run in another rig counts the steps first."""
    command = ("start", "--trusted", *arguments, "Count to two")
    with rigged() as rehearsal:
        rehearsal.model.script(*script)
        _succeed(rehearsal, *command)
        [journal] = rehearsal.state.glob("runs/*/journal.jsonl")
        steps = [json.loads(line)["step"] for line in journal.read_text().splitlines()]
    rig.model.script(*script)
    done = rig.run(*faults.PROGRAM, "after", str(steps.index(step) + 1), *command, env={"PYTHONPATH": str(ROOT)})
    assert f"{faults.FIRED} at {step}" in done.err, done


def capture(folder, names):
    for scenario in SCENARIOS:
        if names and scenario.__name__ not in names:
            continue
        with rigged() as rig:
            _make_portable(rig)
            scenario(rig)
            archive.store(rig, folder / f"{scenario.__name__}.yaml")


def _make_portable(rig):
    """A login that outlives the fixture, no limit that depends on the machine, and none of git's sample files."""
    rig.account.issued.clear()
    rig.account.log_in(rig.codex_home, lifetime_s=_FIFTY_YEARS_S)
    rig.env["RUNNER_MEMORY"] = "2g"
    for name in ("hooks", "info"):
        shutil.rmtree(rig.repo / ".git" / name)


if __name__ == "__main__":
    target, *chosen = sys.argv[1:]
    Path(target).mkdir(exist_ok=True)
    capture(Path(target), chosen)
