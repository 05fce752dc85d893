"""What the user gives trust to, and the settings that the trust covers."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.layers import Layers
from runner.errors import Refusal
from runner.files import decode_as_saved
from runner.store import trust
from runner.store.home import Home
from runner.workspace.user_repo.repository import Repository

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
        """The file's lines as git splits them, without comments and empty lines. What each one means is for git."""
        lines = (line.removesuffix("\r") for line in self._include_text().split("\n"))
        return [line for line in lines if line.strip(" ") and not line.startswith("#")]

    def include_warnings(self) -> list[str]:
        text = self._include_text().rstrip()
        if "\r" in text and "\n" not in text:
            return [f"{_INCLUDE_FILE} ends its lines with CR alone, so git reads it as one line; save it with LF"]
        return []

    def _include_text(self) -> str:
        path = self.folder / _INCLUDE_FILE
        data = path.read_bytes() if path.is_file() else b""
        # To git, UTF-16 would be patterns that end at the first NUL, so that `*.env` became `*`.
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data:
            return decode_as_saved(data, str(path))
        return data.decode("utf-8-sig", "surrogateescape")

    def layers(self, home: Home) -> Layers:
        return Layers.read(self.folder, {}, self.folder, home.config_file)

    def terms(self, home: Home) -> dict[str, Any]:
        return trust_terms(self.layers(home), self.include_patterns())

    def shown_terms(self, home: Home) -> dict[str, Any]:
        terms = self.terms(home)
        return terms | ({"env": [entry.partition("=")[0] for entry in terms["env"]]} if "env" in terms else {})

    def grant(self, home: Home) -> trust.Trust:
        return trust.grant(home, self.key, self.terms(home), self.remotes)

    def revoke(self, home: Home) -> None:
        trust.revoke(home, self.key)


def trust_terms(layers: Layers, include_patterns: list[str]) -> dict[str, Any]:
    """What the user agrees to by trusting a project. Trust lapses when any of it changes."""
    visible = [pattern for pattern in include_patterns if pattern.strip()]  # stored trust has no hash of a line of tabs
    return layers.needing_trust() | ({_INCLUDE_FILE: visible} if visible else {})
