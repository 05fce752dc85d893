"""Looking at the user's repository. Nothing here changes it."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from runner.errors import Refusal
from runner.text import one_line
from runner.workspace.git import Git, GitError

_ASK = ("rev-parse", "--path-format=absolute")
_FACTS = ("--is-inside-work-tree", "--show-object-format")
_GIT_DIRS = ("--git-dir", "--git-common-dir")
_TRUE = ("true", "yes", "on", "1", "")


@dataclass(frozen=True)
class Repository:
    git_dir: Path
    """Of this checkout, which differs from ``common_dir`` in a linked worktree."""
    common_dir: Path
    checkout: Path | None
    """``None`` in a bare clone."""
    subfolder: str
    object_format: str

    @classmethod
    def find(cls, folder: Path) -> "Repository":
        git = Git(folder).with_user_config()
        try:
            is_in_work_tree, object_format, *paths = git.text(*_ASK, *_FACTS, *_GIT_DIRS, "--show-cdup").split("\n")
            # Git prints paths unquoted, one to a line, so a path that holds a line feed needs a call to itself.
            # Outside a work tree, it may print no line for the way to the root.
            if len(paths) != len(_GIT_DIRS) + (is_in_work_tree == "true"):
                paths = [git.text(*_ASK, option) for option in (*_GIT_DIRS, "--show-cdup")]
        except GitError as error:
            if "not a git repository" not in error.message:
                raise Refusal("bad_repository", error.message, "make `git status` work here first") from None
            raise Refusal(
                "no_repository",
                f"{folder} is not in a git repository",
                "change to one, or pass --workspace DIR to work in place, or --scratch to start empty",
            ) from None
        git_dir, common_dir = (Path(path).resolve() for path in paths[: len(_GIT_DIRS)])
        checkout = (folder / paths[-1]).resolve() if is_in_work_tree == "true" else None
        subfolder = os.path.relpath(folder.resolve(), checkout) if checkout else "."
        return cls(git_dir, common_dir, checkout, subfolder, object_format)

    @property
    def root(self) -> Path:
        return self.checkout or self.common_dir

    @property
    def git(self) -> Git:
        return Git(self.root, self.git_dir, self.checkout).with_user_config()

    @cached_property
    def config(self) -> dict[str, str]:
        return read_config(self.git)

    def is_on(self, key: str) -> bool:
        return self.config.get(key, "false").lower() in _TRUE

    @property
    def remotes(self) -> dict[str, str]:
        return {match[1]: url for key, url in self.config.items() if (match := re.fullmatch(r"remote\.(.+)\.url", key))}

    @property
    def is_partial(self) -> bool:
        return any(key == "extensions.partialclone" or key.endswith(".promisor") for key in self.config)

    @cached_property
    def refs(self) -> dict[str, str]:
        return self.git.refs("refs/heads", "refs/tags")

    def commit_of(self, ref: str) -> str | None:
        commit = self.git.attempt("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        return commit if commit and not commit.startswith("^") else None

    def resolve(self, base: str | None) -> str:
        """A commit id, so that nothing later depends on a ref that can move, or sets up tracking."""
        if commit := self.commit_of(base or "HEAD"):
            return commit
        if base:
            raise Refusal("bad_base", f"--base {one_line(base)} names no commit", "check its spelling, or fetch it")
        fix = 'make one: git add -A && git commit -m "First commit"; or pass --workspace . to work in place'
        raise Refusal("no_commit", f"{self.root} has no commit yet", fix)

    def check_new_branch(self, name: str) -> None:
        if (
            name.startswith("-")
            or name in ("HEAD", "@")
            or self.git.attempt("check-ref-format", f"refs/heads/{name}") is None
        ):
            raise Refusal("bad_branch", f"{name!r} is not a valid branch name", "choose another --branch")
        if clash := self.branch_in_the_way(name):
            raise Refusal("branch_exists", f"the branch {clash} already exists", "choose another --branch")

    def branch_in_the_way(self, name: str) -> str | None:
        """Git cannot hold `a` beside `a/b`."""
        branches = (ref.removeprefix("refs/heads/") for ref in self.refs if ref.startswith("refs/heads/"))
        return next((b for b in branches if f"{b}/".startswith(f"{name}/") or name.startswith(f"{b}/")), None)

    def uncommitted(self) -> list[str]:
        if not self.checkout:
            return []
        options = ("--untracked-files=normal", "--ignore-submodules=dirty")
        try:
            entries = status(self.git, *options)
        except GitError:
            # A filter's program may be missing. The run needs none, and at worst a touched file is listed here.
            entries = status(without_filters(self.git), *options)
        return [entry.path for entry in entries]

    def excludes(self) -> str:
        """The user's own ignore rules, which are in no commit."""
        return "\n".join([self._users_file("core.excludesfile", "ignore"), _text_of(self.common_dir / "info/exclude")])

    def attributes(self) -> str:
        return _text_of(self.common_dir / "info/attributes")

    def global_attributes(self) -> str:
        return self._users_file("core.attributesfile", "attributes")

    def _users_file(self, key: str, default_name: str) -> str:
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "git" / default_name
        return _text_of(self.root / Path(self.config.get(key, default)).expanduser())

    def sparse_patterns(self) -> str | None:
        return _text_of(self.git_dir / "info/sparse-checkout") or None if self.is_on("core.sparsecheckout") else None


class StatusEntry(NamedTuple):
    in_index: str
    in_tree: str
    """These two are git's status letters."""
    path: str


def status(git: Git, *options: str) -> list[StatusEntry]:
    entries = git.fields("status", "--porcelain", "-z", "--no-renames", *options)
    return [StatusEntry(in_index=entry[0], in_tree=entry[1], path=entry[3:]) for entry in entries]


def read_config(git: Git) -> dict[str, str]:
    fields = git.fields("config", "--list", "--show-scope", "-z")
    # The runner's own overrides are no part of the user's config.
    entries = (entry for scope, entry in zip(fields[::2], fields[1::2], strict=True) if scope != "command")
    pairs = (entry.partition("\n") for entry in entries)
    return {key: value for key, _, value in pairs}


def without_filters(git: Git) -> Git:
    keys = ("clean", "process", "required")
    return git.with_config({f"filter.{name}.{key}": "" for name in _filter_names(git) for key in keys})


def with_filters_required(git: Git) -> Git:
    """Otherwise git stores a file as it is when its filter fails, though it may be one to encrypt."""
    return git.with_config({f"filter.{name}.required": "true" for name in _filter_names(git, "clean|process")})


def _filter_names(git: Git, keys: str = r"\w+") -> set[str]:
    matches = (re.fullmatch(rf"filter\.(.+)\.({keys})", key) for key in read_config(git))
    return {match[1] for match in matches if match}


def _text_of(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
