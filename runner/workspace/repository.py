"""Looking at the user's repository. Nothing here changes it."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from runner.errors import Refusal
from runner.text import one_line
from runner.workspace.git import Git, GitError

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
            kind = git.text("rev-parse", "--is-inside-work-tree", "--show-object-format", "--show-cdup").split("\n")
            # Git prints paths unquoted, one to a line, so a path that holds a line feed needs a call to itself.
            places = git.text("rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir").split("\n")
            if len(places) != 2:
                places = [git.text("rev-parse", "--path-format=absolute", o) for o in ("--git-dir", "--git-common-dir")]
        except GitError as error:
            if "not a git repository" not in error.message:
                raise Refusal("bad_repository", error.message, "make `git status` work here first") from None
            raise Refusal(
                "no_repository",
                f"{folder} is not in a git repository",
                "change to one, or pass --workspace DIR to work in place, or --scratch to start empty",
            ) from None
        checkout = (folder / kind[2]).resolve() if kind[0] == "true" else None
        subfolder = os.path.relpath(folder.resolve(), checkout) if checkout else "."
        return cls(Path(places[0]).resolve(), Path(places[1]).resolve(), checkout, subfolder, kind[1])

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
        listing = self.git.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags")
        return dict(line.split(" ") for line in listing.split("\n") if line)

    def resolve(self, base: str | None) -> str:
        """A commit id, so that nothing later depends on a ref that can move, or sets up tracking."""
        commit = self.git.attempt(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{base or 'HEAD'}^{{commit}}"
        )
        if commit and not commit.startswith("^"):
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
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
        try:
            entries = self.git.fields("status", *options)
        except GitError:
            # A filter's program may be missing. The run needs none, and at worst a touched file is listed here.
            entries = without_filters(self.git).fields("status", *options)
        return [entry[3:] for entry in entries]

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
