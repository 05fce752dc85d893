"""Where a run's files come from: everything that preflight learned, fixed before anything is made."""

import re
from pathlib import Path
from typing import Any, Literal

from runner.models import Model
from runner.workspace.git import Git
from runner.workspace.user_repo.repository import Repository, read_config

_SCRATCH_EXCLUDES = "__pycache__/\n.pytest_cache/\n.mypy_cache/\n.ruff_cache/\n.venv/\nnode_modules/\n"


class Source(Model):
    kind: Literal["worktree", "directory", "scratch"]
    root: Path | None = None
    """The user's checkout, bare clone or folder."""
    git_dir: Path | None = None
    """The user's git directory, shared by all their worktrees."""
    base_commit: str | None = None
    subfolder: str = "."
    branch: str | None = None
    """As typed. Otherwise one is made from the task."""
    include_dirty: bool = False
    snapshot: str | None = None
    """Of the uncommitted work, where it was taken before the run, so that several runs have the same."""
    uncommitted: list[str] = []
    included: dict[str, Path] = {}
    """Untracked files that `.worktreeinclude` names, each with the real path that preflight judged."""
    copied_from: Path | None = None
    """The git directory of the run that this one continues, where that was the runner's own."""

    user_name: str = "Codex"
    user_email: str = "codex@example.com"
    object_format: str = "sha1"
    excludes: str = _SCRATCH_EXCLUDES
    attributes: str = ""
    global_attributes: str = ""
    """The user's attributes that are in no commit: for this repository, and for all of theirs."""
    sparse_patterns: str | None = None
    sparse_cone: bool = False
    partial: bool = False
    lfs_storage: str = "lfs"
    """Where Git LFS keeps content, from ``git_dir``."""
    hooks_path: str | None = None
    branch_prefix: str = "runner/"

    @classmethod
    def of(cls, repository: Repository | None, **known: Any) -> "Source":
        config = repository.config if repository else read_config(Git(Path("/")).with_user_config())
        known |= {f"user_{key}": config[f"user.{key}"] for key in ("name", "email") if config.get(f"user.{key}")}
        if repository:
            known |= {"excludes": repository.excludes(), "hooks_path": config.get("core.hookspath")}
        if repository and known["kind"] == "worktree":
            known |= {
                "root": repository.root,
                "git_dir": repository.common_dir,
                "subfolder": repository.subfolder,
                "object_format": repository.object_format,
                "attributes": repository.attributes(),
                "global_attributes": repository.global_attributes(),
                "sparse_patterns": repository.sparse_patterns(),
                "sparse_cone": repository.is_on("core.sparsecheckoutcone"),
                "partial": repository.is_partial,
                "lfs_storage": config.get("lfs.storage") or "lfs",
                "branch_prefix": "runner-" if "refs/heads/runner" in repository.refs else "runner/",
            }
        return cls(**known)

    def branch_for(self, task: str, run_id: str) -> str:
        words = "-".join(re.findall(r"[a-z0-9]+", task[:200].lower()))
        slug = words if len(words) <= 32 else words[:33].rpartition("-")[0]
        return self.branch or f"{self.branch_prefix}{slug or 'task'}-{run_id.rpartition('-')[2]}"

    def is_named_for_a_run(self, ref: str) -> bool:
        """Whether it is a branch with the name that a run gives its result, or a pushed copy of one."""
        return branch_name(ref).startswith(self.branch_prefix)

    def with_fallback_author(self, name: str, email: str) -> "Source":
        """For a user whose git config names none."""
        fallback = {"user_name": name, "user_email": email}
        return self.model_copy(
            update={key: value for key, value in fallback.items() if key not in self.model_fields_set}
        )

    @property
    def identity(self) -> dict[str, str]:
        details = {"NAME": self.user_name, "EMAIL": self.user_email}
        return {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in details.items()}


def branch_name(ref: str) -> str:
    """Of a local or a remote-tracking branch. Any other ref stays as it is."""
    return re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref)
