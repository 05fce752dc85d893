"""What the user gives trust to, and on which terms."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.auth import trust
from runner.config.layers import Layers
from runner.errors import Refusal
from runner.files import decode_as_saved
from runner.store.home import Home
from runner.workspace.repository import Repository

Ask = Callable[["Project"], bool]
_INCLUDE_FILE = ".worktreeinclude"


@dataclass(frozen=True)
class Project:
    """What trust is given to: a repository with all its worktrees, or a plain folder."""

    folder: Path
    repository: Repository | None

    @classmethod
    def at(cls, folder: Path) -> "Project":
        try:
            repository = Repository.find(folder)
        except Refusal as refusal:
            if refusal.code != "no_repository":
                raise
            return cls(folder, None)
        return cls(repository.root, repository)

    @property
    def key(self) -> Path:
        return self.repository.common_dir if self.repository else self.folder

    @property
    def remotes(self) -> dict[str, str]:
        return self.repository.remotes if self.repository else {}

    def include_patterns(self) -> list[str]:
        path = self.folder / _INCLUDE_FILE
        text = decode_as_saved(path.read_bytes(), str(path)) if path.is_file() else ""
        return [line for line in text.splitlines() if line.strip() and not line.startswith("#")]

    def terms(self, layers: Layers | None = None, patterns: list[str] | None = None) -> dict[str, Any]:
        """Trust lapses when any of these changes. A run passes what it has read, lest a file change in between."""
        terms = (layers or Layers.read(self.folder, {}, self.folder)).needing_trust()
        patterns = self.include_patterns() if patterns is None else patterns
        return terms | ({_INCLUDE_FILE: patterns} if patterns else {})

    def shown_terms(self) -> dict[str, Any]:
        terms = self.terms()
        return terms | ({"env": [entry.partition("=")[0] for entry in terms["env"]]} if "env" in terms else {})

    def grant(self, home: Home) -> trust.Trust:
        return trust.grant(home, self.key, self.terms(), self.remotes)

    def revoke(self, home: Home) -> None:
        trust.revoke(home, self.key)
