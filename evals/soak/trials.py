"""One kill, and what must hold after recovery, for each kind of work."""

import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evals.aftermath import leftovers, lost_work, users_files
from evals.rig import Rig
from runner.features.demo.model import Shell, hand_off
from runner.process import ProcessIdentity, wait_until
from runner.store.journal import Journal

_START = ("start", "--trusted", "--setup", "true", "--verify", "grep -q two a.txt", "Edit a.txt")
_MEND = (Shell("echo two > a.txt && git commit -qam Edit && echo new > b.txt"), hand_off("a.txt"))
_RUN_JOURNALS = "state/runs/*/journal.jsonl"
_LONGEST_S = 900


@dataclass(frozen=True)
class Aftermath:
    phase: str | None
    """Where the kill fell. ``None`` if the work had ended by then."""
    problems: list[str]


def plain(rig: Rig, chance: random.Random) -> Aftermath:
    rig.model.script(*_MEND)
    return _kill_run(rig, chance, chance.randrange(1, 24), _START, lost_work)


def large_tree(rig: Rig, chance: random.Random) -> Aftermath:
    """In a run that takes an earlier one's spare checkout, empties its trash, and leaves both for the next."""
    rig.commit({f"many/{number // 100}/{number}": "x\n" for number in range(1200)})
    problems = _run_unharmed(rig)
    if not (any(rig.state.glob("cache/checkouts/*")) and any(rig.state.glob("cache/trash/*"))):
        problems.append("no spare checkout or no trash was left, as on a disk with less than 10 GiB free")
    earlier_steps = _steps_in(rig, _RUN_JOURNALS)
    rig.commit({"many/0/0": "moved\n"})
    rig.model.script(Shell("sleep 2; echo two > a.txt"), hand_off("a.txt"))
    killed = _kill_run(rig, chance, earlier_steps + chance.randrange(1, 24), _START, lost_work)
    problems += killed.problems + _run_unharmed(rig)
    # A checkout that was stored or moved by halves would show as deletions.
    changed = {path for record in rig.records() for path in record["changed_files"]}
    return Aftermath(killed.phase, problems + [f"{path} is changed" for path in changed - {"a.txt"}])


def repair(rig: Rig, chance: random.Random) -> Aftermath:
    """From the first attempt's checks on."""
    rig.model.script(Shell("echo wrong > a.txt"), hand_off("a.txt"), *_MEND)
    return _kill_run(rig, chance, chance.randrange(21, 42), (*_START, "--attempts", "2"), _lost_repair)


def candidates(rig: Rig, chance: random.Random) -> Aftermath:
    """Any of the three processes is killed: the one that watches, and those of the two candidates."""
    rig.model.script(*_MEND)
    before = users_files(rig)
    starter = rig.spawn(*_START, "--candidates", "2")
    _wait_for_moment(rig, chance, starter, _RUN_JOURNALS, chance.randrange(1, 46))
    processes = [ProcessIdentity.of(starter.pid), *_owners(rig)]
    living = [process for process in processes if process and process.is_alive()]
    victims = chance.sample(living, chance.randint(1, len(living))) if living else []
    for victim in victims:
        victim.send(signal.SIGKILL)
    phase = _phase(rig) if victims else None
    starter.wait(_LONGEST_S)
    wait_until(lambda: not any(owner.is_alive() for owner in _owners(rig)), _LONGEST_S)
    return Aftermath(phase, [*_recover(rig, chance), *_changes(rig, before), *lost_work(rig)])


def apply(rig: Rig, chance: random.Random) -> Aftermath:
    """The checkout has all of the result or none of it, and the user's own edit either way."""
    record = rig.start(*_MEND)
    base = rig.git("rev-parse", "HEAD^{tree}")
    (rig.repo / "src/app.py").write_text("mine\n")
    child = rig.spawn("apply", record["id"])
    journal = "repo/.git/runner-apply/journal.jsonl"
    _wait_for_moment(rig, chance, child, journal, chance.randrange(1, 6), mean_delay_s=0.05)
    was_killed = _kill(child)
    steps = Journal.read(rig.folder / journal).steps
    problems = list(_recover(rig, chance))
    if rig.git("rev-parse", "HEAD^{tree}") not in (base, rig.git("rev-parse", f"{record['result_commit']}^{{tree}}")):
        problems.append("the branch has a part of the result")
    if (status := rig.git("status", "--porcelain", "--ignored")) != "M src/app.py":
        problems.append(f"the checkout differs from its branch: {status}")
    if (rig.repo / "src/app.py").read_text() != "mine\n":
        problems.append("the user's edit is lost")
    problems += [f"{path} is left" for path in (*rig.repo.glob(".git/runner-apply"), *rig.state.glob("applies/*"))]
    return Aftermath((steps[-1] if steps else "closing") if was_killed else None, problems)


def _kill_run(
    rig: Rig, chance: random.Random, steps: int, arguments: tuple[str, ...], lost: Callable[[Rig], list[str]]
) -> Aftermath:
    before = users_files(rig)
    child = rig.spawn(*arguments)
    _wait_for_moment(rig, chance, child, _RUN_JOURNALS, steps)
    phase = _phase(rig) if _kill(child) else None
    return Aftermath(phase, [*_recover(rig, chance), *_changes(rig, before), *lost(rig)])


def _run_unharmed(rig: Rig) -> list[str]:
    done = rig.runner(*_START, "--agent-command", "echo two > a.txt")
    return [f"a run that was not killed exited with {done.code}: {done.out}"] if done.code else []


def _lost_repair(rig: Rig) -> list[str]:
    """The branch has the newest edit that the model has heard of, or a later one. Only the mended one passes."""
    edits = sum(len(conversation.outputs) for conversation in rig.model.conversations.values())
    [record] = rig.records()
    saved = rig.git("show", f"{record['branch']}:a.txt") if record["branch"] else "one"
    problems = [f"after {edits} edits, the branch has {saved}"] if saved not in ("one", "wrong", "two")[edits:] else []
    if record["outcome"] == "verified" and saved != "two":
        problems.append(f"{saved} is verified")
    return problems


def _wait_for_moment(
    rig: Rig,
    chance: random.Random,
    child: "subprocess.Popen[str]",
    journals: str,
    steps: int,
    mean_delay_s: float = 0.3,
) -> None:
    """Counted in steps and not in seconds, so that the kills spread over all phases under any load."""
    wait_until(lambda: child.poll() is not None or _steps_in(rig, journals) >= steps, _LONGEST_S)
    time.sleep(chance.expovariate(1 / mean_delay_s))


def _steps_in(rig: Rig, journals: str) -> int:
    return sum(len(Journal.read(path).steps) for path in rig.folder.glob(journals))


def _kill(child: "subprocess.Popen[str]") -> bool:
    child.kill()
    return child.wait() < 0


def _owners(rig: Rig) -> list[ProcessIdentity]:
    states = [Journal.read(path).written["ledger"] for path in sorted(rig.folder.glob(_RUN_JOURNALS))]
    return [ProcessIdentity(state["owner_pid"], state["owner_started"]) for state in states if state]


def _phase(rig: Rig) -> str:
    return next((record["phase"] for record in rig.records() if record["phase"]), "opening or closing")


def _recover(rig: Rig, chance: random.Random) -> Iterator[str]:
    if chance.random() < 0.2:
        first_try = rig.spawn("recover", "--all")
        time.sleep(chance.uniform(0, 10))
        _kill(first_try)
    done = rig.runner("recover", "--all")
    if done.code:
        yield f"recover exited with {done.code}: {done.err}"
    yield from leftovers(rig)


def _changes(rig: Rig, before: dict[str, bytes]) -> list[str]:
    return [] if users_files(rig) == before else ["the user's files changed"]
