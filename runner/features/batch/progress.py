"""What `--resume` goes on from: the options of a batch, and each task's latest run, written before that run opens."""

import contextlib
import hashlib
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from runner.config.agents import DEFAULT_AGENT, agent_chosen_by
from runner.errors import Refusal
from runner.files import private_folder
from runner.models import Model
from runner.preflight.request import SavedFlags
from runner.store.home import Home
from runner.store.journal import Journal
from runner.store.liveness import HeldLock


class Options(Model):
    """What was typed for the batch. `--trusted` is not among it, since the checkout can change before a resume."""

    flags: dict[str, Any] = {}
    valued: list[str] = []
    """Once stored: the variables that were typed with a value."""
    base: str | None = None
    untrusted: bool = False
    jobs: int | None = None
    ray: str | None = None
    agent: str | None = None
    agent_api: str | None = None
    """What a typed `--model-url` is for, whether these two were typed or not. An earlier version stored neither."""

    def over(self, earlier: "Options") -> "Options":
        typed = self.model_dump(exclude_defaults=True)
        agent = earlier.agent or agent_chosen_by(earlier.flags)
        if not agent and agent_chosen_by(self.flags) and "model_url" in earlier.flags.keys() - self.flags.keys():
            # The config chose the agent then, so nothing says whose endpoint that is.
            message = "the batch was started with a --model-url, which may be another agent's"
            raise Refusal("bad_option", message, "give --model-url again, or resume without choosing an agent")
        saved = SavedFlags(
            flags=earlier.flags, valued=earlier.valued, agent=agent or DEFAULT_AGENT, agent_api=earlier.agent_api
        )
        flags = saved.again(self.flags, trusted=True)
        if "model_url" in self.flags or "model_url" not in flags:  # no earlier endpoint holds the config back
            typed |= {"agent": None, "agent_api": None}
        return earlier.model_copy(update=typed | {"flags": flags})

    def as_used_by(self, runs: Iterable[SavedFlags]) -> "Options":
        """With the agent and the API for which these runs have its endpoint, where they agree."""
        if not (url := self.flags.get("model_url")):
            return self
        uses = {(run.agent, run.agent_api) for run in runs if run.flags.get("model_url") == url}
        if len(uses) != 1:
            return self
        [(agent, api)] = uses
        return self.model_copy(update={"agent": agent, "agent_api": api})


class Latest(Model):
    id: str
    outcome: str | None = None
    exit_code: int | None = None
    """Both are set once the task needs no further run. They outlast `clean --evidence`."""


class Progress:
    def __init__(self, home: Home, file: Path, cwd: Path) -> None:
        """The folder is part of a batch's name, since it decides the repository and where checks run."""
        name = hashlib.sha256(bytes(file.resolve()) + b"\0" + bytes(cwd)).hexdigest()[:16]
        self._home = home
        self._file = file
        self._folder = home.batches / name
        self._journal = Journal.read(self._folder / "journal.jsonl")
        self._lock = threading.Lock()

    @property
    def options(self) -> Options | None:
        stored = self._journal.written["record"]
        if not stored:
            return None
        options = Options(**stored)
        return options if options.agent else options.as_used_by(self._flags_of_runs())

    def latest(self, key: str) -> Latest | None:
        stored = self._journal.written["ledger"].get(key)
        return Latest(**stored) if stored else None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        private_folder(self._home.root)
        lock = HeldLock.take(private_folder(self._folder), 0.5)
        if lock is None:
            raise Refusal("batch_is_live", f"another runner is working through {self._file}", "runner ls")
        try:
            self._journal = Journal.read(self._journal.path)
            yield
        finally:
            lock.release()

    def forget(self) -> None:
        self._journal.path.unlink(missing_ok=True)
        self._journal = Journal(self._journal.path)

    def save_options(self, options: Options) -> None:
        typed = SavedFlags.of(options.flags, ".", None)
        stored = options.model_dump() | {"flags": typed.flags, "valued": typed.valued}
        self._journal.append("options", {"record": stored})

    def save_tasks(self, keys: list[str]) -> None:
        """So that `clean` can tell a task that has not started from a batch that has finished."""
        self._journal.append("tasks", {"ledger": {key: None for key in keys if not self.latest(key)}})

    def new_run_id(self, key: str) -> str:
        with self._lock:
            run_id = self._home.new_run().id
        self.save_latest(key, Latest(id=run_id))
        return run_id

    def save_latest(self, key: str, latest: Latest) -> None:
        with self._lock:
            self._journal.append("task", {"ledger": {key: latest.model_dump()}})

    def _flags_of_runs(self) -> Iterator[SavedFlags]:
        for latest in filter(None, map(self.latest, self._journal.written["ledger"])):
            with contextlib.suppress(Refusal):  # it never opened, or its evidence was cleaned away
                yield SavedFlags.read(self._home.run(latest.id).evidence)
