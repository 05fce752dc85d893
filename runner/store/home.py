"""The layout of the state folder."""

import json
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
import platformdirs.unix

from runner.errors import UsageError
from runner.text import some_of

_RUN_ID = re.compile(r"\d{4}-\d{4}-[a-z0-9]{4,}")
_MEMBER_ID = re.compile(r"\d{4}-\d{4}-[a-z0-9]{4}[1-9]$")
_ID_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
_KINDS_OF_STATE = ("runs", "trust", "locks", "snippets", "batches", "serve", "applies", "worker")
# A queue takes many ids in one minute, long before their runs exist on disk.
_handed_out: set[str] = set()


@dataclass(frozen=True)
class Home:
    root: Path
    config_folder: Path | None = field(default=None, compare=False)
    """Default: ``root``."""

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "Home":
        """The home that `RUNNER_HOME` would give, if it named this folder."""
        folder = Path(path).expanduser().absolute()
        return cls(folder.resolve(), config_folder=folder)

    @classmethod
    def current(cls) -> "Home":
        if chosen := os.environ.get("RUNNER_HOME"):
            return cls.at(chosen)
        return cls(_default_root().resolve(), platformdirs.user_config_path("runner"))

    @property
    def config_file(self) -> Path:
        return (self.config_folder or self.root) / "config.toml"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    @property
    def folder_locks(self) -> Path:
        """The queue for the folders that runs edit in place."""
        return self.locks / "folders"

    @property
    def trust(self) -> Path:
        return self.root / "trust"

    @property
    def batches(self) -> Path:
        return self.root / "batches"

    @property
    def snippets(self) -> Path:
        return self.root / "snippets"

    def run(self, run_id: str) -> "RunPaths":
        return RunPaths(self, run_id)

    def new_run(self) -> "RunPaths":
        """A fresh id, such as 1225-0931-k3f9. Nothing is created."""
        while True:
            suffix = "".join(_ID_LETTERS[byte % len(_ID_LETTERS)] for byte in os.urandom(4))
            paths = self.run(f"{time.strftime('%m%d-%H%M')}-{suffix}")
            if paths.id not in _handed_out and not (paths.evidence.exists() or (self.runs / f"{paths.id}1").exists()):
                _handed_out.add(paths.id)
                return paths

    def new_group(self, size: int) -> tuple[str, list[str]]:
        """Fresh ids for a group of candidates and for its members, each of which adds its number to the group's."""
        group_id = self.new_run().id
        while group_id[-1].isdigit():  # it would be mistaken for a member's
            group_id = self.new_run().id
        return group_id, [f"{group_id}{number}" for number in range(1, size + 1)]

    def run_ids(self) -> list[str]:
        return _ids_in(self.runs)

    def open_run_ids(self) -> list[str]:
        """Runs that are not closed. Finding them costs the same however many finished runs are stored."""
        return _ids_in(self.root / "private")

    def remember_last(self, run_id: str) -> None:
        draft = self.run(run_id).private / "last"
        draft.symlink_to(f"runs/{run_id}")
        draft.replace(self.root / "last")

    def find(self, name: str) -> "RunPaths":
        """The run with this id, start of an id or end of one, or the `last` one started on this machine."""
        if name == "last":
            return self._last()
        if _RUN_ID.fullmatch(name) and (self.runs / name).is_dir():
            return self.run(name)
        run_ids = self.run_ids() if name else []
        matches = [run_id for run_id in run_ids if run_id.startswith(name)]
        matches = matches or [run_id for run_id in run_ids if run_id.endswith(name)]
        if len(matches) > 1:
            raise UsageError("ambiguous_run", f"{name!r} matches {some_of(matches)}", "type more of the id")
        if not matches:
            raise UsageError("no_such_run", f"no run's id starts or ends with {name!r}", "runner ls --all")
        return self.run(matches[0])

    def find_members(self, name: str) -> list["RunPaths"]:
        """Those that are left of the one group with this id, start of an id or end of one. Otherwise none."""
        run_ids = self.run_ids() if name else []
        matches = [run_id for run_id in run_ids if run_id.startswith(name) and run_id != name]
        matches = matches or [run_id for run_id in run_ids if run_id.endswith(name) or _ends_group_of(run_id, name)]
        is_one_group = len({run_id[:-1] for run_id in matches}) == 1 and all(map(_MEMBER_ID.match, matches))
        return list(map(self.run, matches)) if is_one_group else []

    def _last(self) -> "RunPaths":
        link = self.root / "last"
        if link.is_dir():
            return self.run(link.resolve().name)
        if run_ids := [run_id for run_id in self.run_ids() if not _is_shell(self.run(run_id))]:
            return self.run(max(run_ids, key=lambda run_id: (self.runs / run_id).stat().st_mtime))
        raise UsageError("no_such_run", "there are no runs yet", 'runner start "your task", or runner demo')


def _ends_group_of(run_id: str, name: str) -> bool:
    return bool(_MEMBER_ID.match(run_id)) and run_id[:-1].endswith(name)


def _is_shell(paths: "RunPaths") -> bool:
    try:
        return bool(json.loads(paths.record.read_bytes())["kind"] == "shell")
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _default_root() -> Path:
    """Linux's place on a Mac too, since the space in `Application Support` breaks many builds in a worktree.

    State that is there already stays in use. It cannot move, since git and the journals hold paths into it.
    """
    native = platformdirs.user_state_path("runner")
    if any((native / kind).is_dir() for kind in _KINDS_OF_STATE):
        return native
    return platformdirs.unix.Unix("runner").user_state_path


def _ids_in(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if _RUN_ID.fullmatch(name))
    except FileNotFoundError:
        return []


@dataclass(frozen=True)
class RunPaths:
    """Everything that one run can own under the state folder. Each path holds the run's id."""

    home: Home
    id: str

    @property
    def evidence(self) -> Path:
        """The record's `run_dir`. Nothing in it holds a credential."""
        return self.home.runs / self.id

    @property
    def record(self) -> Path:
        return self.evidence / "record.json"

    @property
    def journal(self) -> Path:
        return self.evidence / "journal.jsonl"

    @property
    def private(self) -> Path:
        """Guest homes, raw logs and quarantine. It exists only until the run is closed."""
        return self.home.root / "private" / self.id

    @property
    def spool(self) -> Path:
        """Logs as the guest wrote them, under the names that they get in `evidence` once redacted."""
        return self.private / "logs"

    @property
    def hidden_spool(self) -> Path:
        return self.private / "hidden-logs"

    @property
    def hidden_output(self) -> Path:
        """What the hidden tests printed. It is apart from `evidence`, which agents and reviewers are pointed to."""
        return self.home.root / "hidden" / self.id

    @property
    def plan(self) -> Path:
        return self.private / "plan.json"

    @property
    def last_turn(self) -> Path:
        """What the verdict needs of the agent's turn. The event log is capped, and so may lack it."""
        return self.private / "turn.json"

    @property
    def secrets(self) -> Path:
        return self.private / "secrets.json"

    @property
    def agent_home(self) -> Path:
        return self.private / "codex-home"  # the name that stored runs have

    @property
    def stop_request(self) -> Path:
        return self.private / "stop"

    @property
    def worktree(self) -> Path:
        return self.home.root / "worktrees" / self.id

    @property
    def kept(self) -> Path:
        return self.home.root / "kept" / self.id

    @property
    def repository(self) -> Path:
        """The git directory of a run that has no repository of the user's."""
        return self.home.root / "repos" / f"{self.id}.git"
