"""What an apply has set out to do, kept in the checkout's git directory so that it moves with the repository."""

import errno
import os
import secrets
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from runner.files import private_folder, remove_tree, sync_folder
from runner.process import ProcessIdentity
from runner.store.journal import Journal
from runner.workspace.user_repo.repository import Repository

_FOLDER = "runner-apply"


class Stage(StrEnum):
    STARTED = "apply.started"
    COMMITS_MADE = "apply.commits_made"
    SWAPPING_FILES = "apply.swapping_files"
    MOVING_BRANCH = "apply.moving_branch"
    BRANCH_MOVED = "apply.branch_moved"
    FINALIZED = "apply.settled"


@dataclass
class ApplyState:
    run_id: str
    branch: str
    old_commit: str
    token: str
    """Marks this apply's lock and folders, so that they are told from anybody else's."""
    processes: dict[str, tuple[int, str]] = field(default_factory=dict)
    new_commit: str = ""
    stages_in_checkout: bool = False
    old_files: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each file that is to be replaced or removed."""
    new_files: dict[str, str] = field(default_factory=dict)
    new_folders: list[str] = field(default_factory=list)
    old_folders: list[str] = field(default_factory=list)
    """Those that give way to a file."""


class ApplyJournal:
    def __init__(self, repository: Repository, journal: Journal, state: ApplyState) -> None:
        self.repository = repository
        self.state = state
        self._journal = journal

    @classmethod
    def begin(cls, repository: Repository, run_id: str, branch: str, old_commit: str) -> "ApplyJournal":
        folder = repository.git_dir / _FOLDER
        remove_tree(folder)
        state = ApplyState(run_id, branch, old_commit, secrets.token_hex(8))
        journal = cls(repository, Journal(folder / "journal.jsonl"), state)
        try:
            private_folder(folder)
            journal.folder.mkdir()
            journal.record(Stage.STARTED)
            sync_folder(folder)
            sync_folder(repository.git_dir)
        except OSError:
            remove_tree(folder)
            raise
        return journal

    @classmethod
    def find(cls, repository: Repository) -> "ApplyJournal | None":
        journal = Journal.read(repository.git_dir / _FOLDER / "journal.jsonl")
        return cls(repository, journal, ApplyState(**journal.written["ledger"])) if journal.steps else None

    @property
    def folder(self) -> Path:
        """Named anew for each apply, since a git that outlived the last one may still write to its own."""
        return self.repository.git_dir / _FOLDER / self.state.token

    @property
    def staging(self) -> Path:
        """Where files wait. It has to be on the checkout's mount, so that they can be renamed into place."""
        return self._beside_the_files if self.state.stages_in_checkout else self.folder / "files"

    def choose_staging(self) -> None:
        """Only a trial can tell: a rename also fails between two mounts of one disk."""
        trial = self.folder / "trial"
        trial.mkdir()
        try:
            trial.rename(self._beside_the_files).rmdir()
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self.state.stages_in_checkout = True

    def record(self, stage: Stage) -> None:
        self._journal.append(stage, {"ledger": asdict(self.state)})

    def reached(self, stage: Stage) -> bool:
        return stage in self._journal.steps

    def record_process(self, role: str, pid: int) -> None:
        if process := ProcessIdentity.of(pid):
            self.state.processes[role] = (process.pid, process.started)

    def running_process(self, role: str) -> ProcessIdentity | None:
        if role not in self.state.processes:
            return None
        process = ProcessIdentity(*self.state.processes[role])
        return process if process.pid != os.getpid() and process.is_alive() else None

    def remove(self) -> None:
        remove_tree(self._beside_the_files)
        self._journal.path.unlink(missing_ok=True)
        remove_journal_folder(self.repository)

    @property
    def _beside_the_files(self) -> Path:
        return self.repository.root / f".{_FOLDER}-{self.state.token}"


def remove_journal_folder(repository: Repository) -> None:
    """Without a journal, nothing in its folder is needed."""
    remove_tree(repository.git_dir / _FOLDER)
