"""What each command prints with `--json`, and its exit code, on a tour in which every list has something in it."""

from pathlib import Path

from tests.released.private import Shell, hand_off
from tests.released.surface import shapes

_CHECK = ("--verify", "grep -q two a.txt")
_CLAIMS = {"checks": [{"command": "true", "exit_code": 0}], "evidence": ["a.txt"], "open_items": ["Three"]}
_EDIT = Shell("echo two > a.txt; echo 'export A=1' > .envrc; mkdir -p build; echo built > build/out.txt")


class Tour:
    def __init__(self, rig):
        self.rig = rig
        self.facts = []

    def visit(self, command, *arguments, case="", **options):
        """``command`` names the facts, and ``arguments`` do not."""
        done = self.rig.runner(*command.split(), *arguments, "--json", **options)
        place = f"{command} ({case})" if case else command
        self.facts.append(f"{place} exits with {done.code}")
        self.facts += shapes.of_value(done.json, f"{place} $")
        return done.json


def facts(rig):
    tour = Tour(rig)
    for stretch in (_first_steps, _runs, _review, _stopped_runs, _snippets, _skill):
        stretch(tour)
    return tour.facts


def _first_steps(tour):
    rig = tour.rig
    rig.commit({"Makefile": "test:\n\ttrue\n"})
    tour.visit("start --no-such-flag")
    tour.visit("start", "Count", case="not trusted")
    tour.visit("doctor", case="not trusted")
    tour.visit("init --dry-run")
    rig.commit({"runner.toml": 'env = ["GREETING=hello"]\n'})
    tour.visit("trust")
    tour.visit("doctor")
    (rig.folder / "data").mkdir()
    tour.visit("start --dry-run", "Count", "--ro", rig.folder / "data")
    tour.visit("demo")


def _runs(tour):
    rig = tour.rig
    rig.model.script(_EDIT, hand_off("a.txt", ".envrc", **_CLAIMS))
    tour.visit("prepare", "--setup", "true")
    tour.visit("check", "--verify", "false", case="failing")
    tasks = rig.folder / "tasks.jsonl"
    tasks.write_text('{"task": "Count", "name": "count"}\n')
    tour.visit("batch --dry-run", tasks)
    tour.visit("batch", tasks)
    tour.visit("start", "Count", "--setup", "true", *_CHECK)
    rig.model.script(Shell("echo three >> a.txt"), hand_off("a.txt"))
    rig.model.conversations.clear()  # the thread starts on this script
    tour.visit("continue", "last", "Go on")


def _review(tour):
    rig = tour.rig
    tour.visit("ls")
    record = tour.visit("show", "last")
    tour.visit("wait", "last")
    events = rig.runner("logs", "last", "--json").json
    tour.facts += [f"logs $[].type can be {event['type']}" for event in events]
    tour.visit("diff", "last")
    tour.visit("report", "last", "--output", rig.folder / "report.md")
    for form in ("text", "markdown", "html"):
        tour.visit(f"report --format {form}", "last")
    tour.visit("apply --verify", "last")
    (Path(record["worktree"]) / "a.txt").write_text("an edit that is on no branch\n")
    tour.visit("clean --dry-run")


def _stopped_runs(tour):
    rig = tour.rig
    rig.model.script(Shell("touch ready; sleep 600"))
    run_id = tour.visit("delegate", "Hang")["id"]
    rig.wait_for_file("ready")
    tour.visit("wait --timeout 0.01", run_id, case="running")
    tour.visit("auth status")
    tour.visit("diagnose", case="all")
    tour.visit("stop", run_id)
    tour.visit("wait", run_id, case="stopped")

    rig.account.log_in(rig.codex_home, lifetime_s=60)
    rig.model.script(Shell("echo four > a.txt"), hand_off("a.txt"))
    tour.visit("start --detach", "Count")
    tour.visit("wait", "last", case="changed login")
    tour.visit("diagnose", "last")
    tour.visit("recover", case="changed login")
    tour.visit("auth reconcile --adopt", "last")
    tour.visit("recover", "last")
    tour.visit("auth refresh")


def _snippets(tour):
    result = tour.visit("exec - --lang python", "--task-id", "count", stdin=b"print(eval('6 * 7'))")
    tour.visit("exec - --lang python --scan block", stdin=b"eval('1')")
    tour.visit("executions", case="all")
    tour.visit("executions", result["execution_id"])


def _skill(tour):
    tour.visit("skill install")
    tour.visit("skill uninstall")
