"""The one gate to git. No call made here runs a hook, signs, prompts, or depends on an inherited `GIT_*` variable."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.errors import Refusal, RunnerError
from runner.process import Sink, supervise
from runner.text import one_line
from runner.units import format_duration

OLDEST = (2, 34)
_TIMEOUT_S = 900

# These say where the user's config is and how to reach a server. The rest would redirect a command.
_KEPT_VARIABLES = re.compile(r"GIT_(CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|EXEC_PATH|SSH.*|SSL.*|CEILING_DIRECTORIES)")
_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
_ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
_OVERRIDES = (
    f"core.hooksPath={os.devnull}",
    # Git would otherwise name an object or a ref before its content is on the disk.
    "core.fsync=committed,reference",
    "core.fsyncMethod=batch",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.safecrlf=false",
    "commit.gpgSign=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
)

inherited_lock: ContextVar[int | None] = ContextVar("inherited_lock", default=None)
"""A lock that git processes keep. One that outlives a killed runner finishes its step, and recovery waits for it."""


class GitError(RunnerError):
    pass


@dataclass(frozen=True)
class Git:
    cwd: Path
    git_dir: Path | None = None
    work_tree: Path | None = None
    index: Path | None = None
    isolated: bool = False
    """Leave out the user's config too, so that no attribute in a guest's tree can name one of their filters."""
    env: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def at(cls, git_dir: Path, *, isolated: bool = False) -> "Git":
        return cls(git_dir, git_dir, isolated=isolated)

    def on(self, work_tree: Path, index: Path) -> "Git":
        return replace(self, cwd=work_tree, work_tree=work_tree, index=index)

    def run(self, *arguments: str | Path, stdin: bytes | Path = b"", sink: Sink | None = None) -> bytes:
        """The output, unless it goes to ``sink``."""
        out, err = bytearray(), bytearray()
        wrapper = self._start(arguments, stdin)
        child = wrapper.proc
        data = stdin if isinstance(stdin, bytes) else b""
        ending = supervise(child, timeout=_TIMEOUT_S, stdin=data, stdout=sink or out.extend, stderr=err.extend)
        name = next(str(word) for word in arguments if re.fullmatch(r"[a-z][a-z-]+", str(word)))
        if ending == "deadline":
            raise GitError("git_failed", f"git {name} did not finish in {format_duration(_TIMEOUT_S)}")
        if child.returncode:
            raise GitError("git_failed", f"git {name} failed: {one_line(err[-600:].decode(errors='replace'), 600)}")
        return bytes(out)

    def text(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin)).removesuffix("\n")

    def attempt(self, *arguments: str | Path) -> str | None:
        """The output, or ``None`` where git says no."""
        try:
            return self.text(*arguments)
        except GitError:
            return None

    def fields(self, *arguments: str | Path) -> list[str]:
        """The parts of a command's ``-z`` output."""
        return os.fsdecode(self.run(*arguments)).split("\0")[:-1]

    def _start(self, arguments: Iterable[str | Path], stdin: bytes | Path) -> Any:
        from git.cmd import Git as Wrapper  # late: the import is slow, and fails where git is missing
        from git.exc import GitCommandNotFound

        places = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.work_tree, "GIT_INDEX_FILE": self.index}
        env = {**_ENVIRONMENT, **(_ISOLATED if self.isolated else {}), **self.env}
        env |= {name: str(path) for name, path in places.items() if path}
        # GitPython passes on the whole environment, and has no way to leave a variable out.
        dropped = [n for n in os.environ if n.startswith("GIT_") and n not in env and not _KEPT_VARIABLES.fullmatch(n)]
        prefix = ["env", *(word for name in dropped for word in ("-u", name))] if dropped else []
        command = [*prefix, "git", *(word for pair in _OVERRIDES for word in ("-c", pair)), *map(str, arguments)]
        if not os.access(self.cwd, os.X_OK):  # GitPython would run the command in the current folder instead
            raise GitError("git_failed", f"{self.cwd} is gone, or cannot be entered")
        lock = inherited_lock.get()
        options: dict[str, Any] = {"start_new_session": True, "pass_fds": () if lock is None else (lock,)}
        try:
            if isinstance(stdin, bytes):
                return Wrapper(self.cwd).execute(command, istream=subprocess.PIPE, as_process=True, env=env, **options)
            with stdin.open("rb") as stream:
                return Wrapper(self.cwd).execute(command, istream=stream, as_process=True, env=env, **options)
        except GitCommandNotFound as error:
            raise GitError("git_failed", f"git could not be started: {error.status}") from None


def nul_joined(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def lines(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\n" for item in items)


def git_version() -> str:
    fix = f"install git {OLDEST[0]}.{OLDEST[1]} or newer"
    if not shutil.which("git"):
        raise Refusal("no_git", "git is not installed", fix)
    try:
        version = Git(Path("/")).text("version").removeprefix("git version ")
    except (ImportError, GitError) as error:
        raise Refusal("no_git", f"git does not work: {one_line(str(error))}", fix) from None
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise Refusal("old_git", f"git {version} is too old", fix)
    return version
