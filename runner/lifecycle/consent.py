"""Deciding whether a workspace is trusted with the login."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.auth import trust
from runner.config.layers import Layers
from runner.errors import Refusal
from runner.store.home import Home
from runner.text import some_of
from runner.workspace.provenance import why_foreign
from runner.workspace.repository import Repository

Ask = Callable[["Project"], bool]
_WITHOUT_LOGIN = "--auth none with a --model-url that needs no login"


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

    def terms(self) -> dict[str, Any]:
        """Trust lapses when any of these changes."""
        terms = Layers.read(self.folder, {}, self.folder).needing_trust()
        if (included := self.folder / ".worktreeinclude").is_file():
            terms[included.name] = included.read_text(errors="replace").splitlines()
        return terms

    def shown_terms(self) -> dict[str, Any]:
        terms = self.terms()
        return terms | ({"env": [entry.partition("=")[0] for entry in terms["env"]]} if "env" in terms else {})

    def grant(self, home: Home) -> trust.Trust:
        return trust.grant(home, self.key, self.terms(), self.remotes)

    def revoke(self, home: Home) -> None:
        trust.revoke(home, self.key)


def why_untrusted(
    home: Home, project: Project, base: str | None, commit: str | None, ask: Ask | None
) -> Refusal | None:
    granted = trust.recorded(home, project.key)
    changed = granted.changed_terms(project.terms()) if granted else []
    if project.repository and commit:
        known = granted.known_remotes(project.remotes) if granted else set(project.remotes)
        if reason := why_foreign(project.repository, base, commit, known):
            return Refusal(
                "untrusted_base",
                f"the base may be a stranger's code, which would run beside your login: {reason}",
                f"choose your own with --base, or use {_WITHOUT_LOGIN}; or read the code, then pass --trusted",
            )
    if granted and not changed:
        return None
    if ask and ask(project):
        project.grant(home)
        return None
    if granted:
        message = f"your trust in {project.folder} has lapsed, because these changed: {some_of(changed)}"
        return Refusal("trust_lapsed", message, "review them, then: runner trust")
    return Refusal(
        "untrusted",
        f"{project.folder} is not trusted, and its code would run beside a copy of your login",
        f"runner trust (or --trusted for one run, or {_WITHOUT_LOGIN})",
    )
