"""Which results `apply` or `pr` has taken, and where they went. Reading it needs neither git nor a model."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import Literal

from runner.errors import RunnerError
from runner.files import write_atomically
from runner.store.home import RunPaths
from runner.store.locks import exclusively
from runner.store.records import read_record

_FILE = "taken.json"


@dataclass(frozen=True)
class Taken:
    """What was true when a command took a result. The user may have reset or deleted ``branch`` since."""

    command: Literal["apply", "pr"]
    run_id: str
    """The run that the command was given: the one that has this entry, or a follow-up that holds its work."""
    commit: str
    """The tip of ``branch`` with the result on it. It is made anew, so it is not the run's `result_commit`."""
    branch: str
    """The user's branch for `apply`, and the pull request's for `pr`."""
    url: str | None = None
    """Of the pull request. ``None`` for `apply`, and where `pr` has pushed the branch but opened none."""


def read_taken(paths: RunPaths) -> list[Taken]:
    """Oldest first, with one entry for each command and branch. Empty where nothing is known to have taken it."""
    names = [field.name for field in fields(Taken)]
    try:
        entries = json.loads((paths.evidence / _FILE).read_bytes())
        return [Taken(**{name: entry[name] for name in names if name in entry}) for entry in entries]
    except (OSError, ValueError, TypeError):
        return []


def record_taken(paths: RunPaths, taken: Taken) -> None:
    """Note it for this run, and for the runs that it continues, whose work went with it."""
    with exclusively(paths.home.locks / "taken.lock"):
        for run in with_earlier_runs(paths):
            others = [old for old in read_taken(run) if (old.command, old.branch) != (taken.command, taken.branch)]
            write_atomically(run.evidence / _FILE, json.dumps([*map(asdict, others), asdict(taken)], indent=2).encode())


def with_earlier_runs(paths: RunPaths) -> Iterator[RunPaths]:
    """This run and then those that it continues, as far back as their evidence is stored."""
    seen = set()
    while paths.id not in seen:
        seen.add(paths.id)
        try:
            earlier = read_record(paths).get("continued_from")
        except RunnerError:
            return
        yield paths
        paths = paths.home.run(earlier or paths.id)
