"""Kill runs at random moments, many at a time, recover them, and look for anything lost or left behind."""

import argparse
import collections
import itertools
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from evals.aftermath import leftovers, users_files
from evals.arguments import positive
from evals.report import publish
from evals.rig import Rig, rigged
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until

_START = ("start", "--trusted", "--setup", "true", "--verify", "grep -q two a.txt", "Edit a.txt")


def lost_work(rig: Rig) -> list[str]:
    """The model hears of the edit only once it is made, so from then on the branch must have it."""
    edited = {conversation.run_id for conversation in rig.model.conversations.values() if conversation.outputs}
    branches = {record["id"]: record["branch"] for record in rig.records() if record["branch"]}
    saved = {run_id for run_id, branch in branches.items() if rig.git("show", f"{branch}:a.txt") == "two"}
    return [f"the edit of {run_id} is lost" for run_id in edited - saved]


def _trial(seed: str) -> tuple[str | None, list[str]]:
    """The phase in which the kill fell, if it fell, and what is wrong after recovery."""
    chance = random.Random(seed)
    with rigged() as rig:
        rig.model.script(Shell("echo two > a.txt && git commit -qam Edit && echo new > b.txt"), hand_off("a.txt"))
        before = users_files(rig)
        child = rig.spawn(*_START)
        # Counted in steps and not in seconds, so that the kills spread over all phases under any load.
        steps = chance.randrange(1, 19)
        wait_until(lambda: _steps_taken(rig) >= steps or child.poll() is not None, 600)
        if not _kill_within(child, chance.expovariate(3)):
            return None, list(leftovers(rig))
        phase = next((record["phase"] for record in rig.records()), None) or "opening or closing"
        if chance.random() < 0.2:
            _kill_within(rig.spawn("recover", "--all"), chance.uniform(0, 10))
        done = rig.runner("recover", "--all")
        problems = [*leftovers(rig), *lost_work(rig)]
        if done.code:
            problems.append(f"recover exited with {done.code}: {done.err}")
        if users_files(rig) != before:
            problems.append("the user's files changed")
        return phase, [f"seed {seed}: {problem}" for problem in problems]


def _steps_taken(rig: Rig) -> int:
    return sum(path.read_bytes().count(b"\n") for path in rig.state.glob("runs/*/journal.jsonl"))


def _kill_within(child: "subprocess.Popen[str]", seconds: float) -> bool:
    time.sleep(seconds)
    child.kill()
    return child.wait() < 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=positive, default=500)
    parser.add_argument("--jobs", type=positive, default=16)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    seeds = (f"{options.seed}-{number}" for number in itertools.count())
    kills: collections.Counter[str] = collections.Counter()
    failures: collections.Counter[str] = collections.Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        while missing := options.kills - kills.total():
            for phase, problems in pool.map(_trial, list(itertools.islice(seeds, missing))):
                if phase:
                    kills[phase] += 1
                if problems:
                    failures[phase or "not killed"] += 1
                for problem in problems:
                    print(problem, file=sys.stderr)
    rows = [{"killed in": phase, "kills": kills[phase], "failed": failures[phase]} for phase in kills | failures]
    publish("soak", [*rows, {"killed in": "all", "kills": kills.total(), "failed": failures.total()}], **vars(options))
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
