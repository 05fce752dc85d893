"""Running a plan in a process of its own, which outlives the terminal."""

import json
import os
import sys
from pathlib import Path

from runner.errors import RunnerError
from runner.preflight.plan import Plan
from runner.process import spawn
from runner.progress import Event
from runner.runs.supervisor import execute_plan
from runner.store.home import Home, RunPaths
from runner.text import one_line

_TIMEOUT_S = 120


def detach(home: Home, plan: Plan) -> RunPaths:
    """Return as soon as the run exists."""
    # -P and the root folder keep a package named `runner` in the user's project from being imported.
    child = spawn([sys.executable, "-P", "-m", __name__, home.root], cwd="/")
    out, err = child.communicate(json.dumps(plan.model_dump(mode="json")).encode(), timeout=_TIMEOUT_S)
    if not out:
        raise RunnerError("not_started", f"the run did not start: {one_line(err[-300:].decode(errors='replace'), 300)}")
    answer = json.loads(out)
    if "error" in answer:
        raise RunnerError(**answer["error"])
    return home.run(answer["id"])


def _answer_and_let_go(answer: dict[str, object]) -> None:
    try:
        os.write(1, json.dumps(answer).encode())
    finally:
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nothing, descriptor)


def _on_event(event: Event) -> None:
    if event.kind == "opened":
        _answer_and_let_go({"id": event.run_id})


def _main() -> None:
    plan = Plan(**json.load(sys.stdin.buffer))
    if os.fork():  # so that the caller has no child to reap, however long it lives
        os._exit(0)
    try:
        execute_plan(Home(Path(sys.argv[1])), plan, _on_event)
    except RunnerError as error:
        _answer_and_let_go({"error": RunnerError.as_json(error)})


if __name__ == "__main__":
    _main()
