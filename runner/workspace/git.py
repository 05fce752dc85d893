"""The one way to run git. It is isolated, unless the caller asks for the user's config, or to act as the user."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.errors import Refusal, RunnerError
from runner.meanwhile import Abandoned, is_abandoned
from runner.process import Sink, supervise
from runner.text import one_line
from runner.units import format_duration
from runner.workspace.git_variables import REDIRECTING

OLDEST = (2, 34)
_QUOTED_ERROR = 600
_GRACE_S = 3


@dataclass(frozen=True)
class _Mode:
    dropped: re.Pattern[str]
    """The inherited variables that git does not get."""
    variables: Mapping[str, str]
    config: Mapping[str, str]
    timeout_s: float


_NO_HOOKS = {"core.hooksPath": os.devnull}
# An index of our own must be whole in one file, and say nothing of the folder that it was used with.
_PLAIN_INDEX = {"core.splitIndex": "false", "core.untrackedCache": "false"}
_ALWAYS = {
    "core.fsync": "committed,reference",  # or git would name an object or a ref before its content is on the disk
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
}
# GitPython sets these, which suits output that we read. The user's hooks expect the user's own.
_LOCALE = ("LANGUAGE", "LC_ALL")

_USER_CONFIG = _Mode(
    dropped=REDIRECTING,
    variables={"GIT_OPTIONAL_LOCKS": "0"},
    config={
        **_ALWAYS,
        **_NO_HOOKS,
        **_PLAIN_INDEX,
        "core.fsyncMethod": "batch",
        "core.safecrlf": "false",
        "commit.gpgSign": "false",
    },
    timeout_s=900,
)
_ISOLATED = replace(
    _USER_CONFIG,
    variables={
        **_USER_CONFIG.variables,
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
    },
)
_AS_USER = _Mode(
    # The repository was found without these, so they must not lead to another one now.
    dropped=re.compile(
        r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|NAMESPACE|PREFIX"
        r"|CONFIG|\w+_PATHSPECS)"
    ),
    variables={},
    config=_ALWAYS,
    timeout_s=1800,
)

inherited_lock: ContextVar[int | None] = ContextVar("inherited_lock", default=None)
"""A lock that git processes keep. One that outlives a killed runner finishes its step, and recovery waits for it."""


class GitError(RunnerError):
    pass


@dataclass(frozen=True)
class Git:
    """As it is made, it reads none of the user's config, so no attribute in a guest's tree can name a filter of theirs.

    It runs no hook, does not sign or prompt, and no inherited `GIT_*` variable redirects it.
    """

    cwd: Path
    git_dir: Path | None = None
    work_tree: Path | None = None
    index: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    mode: _Mode = _ISOLATED
    interactive: bool = False
    should_stop: Callable[[], bool] = lambda: False

    @classmethod
    def at(cls, git_dir: Path) -> "Git":
        return cls(git_dir, git_dir)

    def with_user_config(self) -> "Git":
        """For the user's own repository, whose filters and remotes it may need. Still no hook, signing or prompt."""
        return replace(self, mode=_USER_CONFIG)

    def as_user(self, *, interactive: bool = False, should_stop: Callable[[], bool] = lambda: False) -> "Git":
        """With their identity, hooks, filters and signing. Only `apply` and `pr` have cause to ask for it.

        ``interactive`` leaves it the terminal, on which a signing program can ask for a passphrase.
        """
        return replace(self, mode=_AS_USER, interactive=interactive, should_stop=should_stop)

    def on(self, work_tree: Path, index: Path) -> "Git":
        return replace(self, cwd=work_tree, work_tree=work_tree, index=index)

    def with_index(self, index: Path) -> "Git":
        return replace(self, index=index).with_config(_PLAIN_INDEX)

    def with_config(self, config: Mapping[str, str]) -> "Git":
        return replace(self, config={**self.config, **config})

    def with_env(self, env: Mapping[str, str]) -> "Git":
        return replace(self, env={**self.env, **env})

    def without_hooks(self) -> "Git":
        return self.with_config(_NO_HOOKS)

    def run(
        self,
        *arguments: str | Path,
        stdin: bytes | Path = b"",
        sink: Sink | None = None,
        on_line: Callable[[str], None] | None = None,
        on_start: Callable[[int], None] = lambda pid: None,
    ) -> bytes:
        """The output, unless it goes to ``sink``.

        What git and its hooks say besides goes to ``on_line``, or else into the error.
        ``on_start`` gets the process id before git gets any of ``stdin``.
        """
        output = bytearray()
        errors = _ErrorStream(on_line)
        handle = self._start(arguments, stdin)  # GitPython ends the process once this is dropped
        child = handle.proc
        try:
            on_start(child.pid)
            ending = supervise(
                child,
                timeout=self.mode.timeout_s,
                stdin=stdin if isinstance(stdin, bytes) else b"",
                stdout=sink or output.extend,
                stderr=errors.feed,
                should_stop=lambda: self.should_stop() or is_abandoned(),
            )
        finally:
            if child.poll() is None:
                _end_with_descendants(child)
        if is_abandoned():
            raise Abandoned
        name = next(str(word) for word in arguments if re.fullmatch(r"[a-z][a-z-]+", str(word)))
        if ending == "stopped":
            raise GitError("git_failed", f"git {name} was stopped")
        if ending == "deadline":
            raise GitError("git_failed", f"git {name} did not finish in {format_duration(self.mode.timeout_s)}")
        if child.returncode:
            raise GitError("git_failed", f"git {name} failed: {errors.tail}" if errors.tail else f"git {name} failed")
        return bytes(output)

    def text(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin)).removesuffix("\n")

    def attempt(self, *arguments: str | Path) -> str | None:
        """The output, or ``None`` where git says no."""
        try:
            return self.text(*arguments)
        except GitError:
            return None

    def fields(self, *arguments: str | Path, stdin: bytes = b"") -> list[str]:
        """The parts of a command's ``-z`` output."""
        return os.fsdecode(self.run(*arguments, stdin=stdin)).split("\0")[:-1]

    def refs(self, *filters: str) -> dict[str, str]:
        """The object that each ref names. ``filters`` are the patterns and options of `for-each-ref`."""
        listing = self.text("for-each-ref", "--format=%(refname) %(objectname)", *filters)
        return dict(row.split(" ") for row in listing.split("\n") if row)

    def _start(self, arguments: Iterable[str | Path], stdin: bytes | Path) -> Any:
        from git.cmd import Git as Wrapper  # late: the import is slow, and fails where git is missing
        from git.exc import GitCommandNotFound

        if not os.access(self.cwd, os.X_OK):  # GitPython would run the command in the current folder instead
            raise GitError("git_failed", f"{self.cwd} is gone, or cannot be entered")
        env = self._variables()
        options = [word for key, value in self.mode.config.items() for word in ("-c", f"{key}={value}")]
        for number, (key, value) in enumerate(self.config.items()):
            # `-c` cannot take a key with an equals sign, which a filter's name may hold.
            env[f"RUNNER_GIT_CONFIG_{number}"] = value
            options.append(f"--config-env={key}=RUNNER_GIT_CONFIG_{number}")
        command = [*self._unsetting(env), "git", *options, *map(str, arguments)]
        lock = inherited_lock.get()
        extra: dict[str, Any] = {"start_new_session": not self.interactive, "pass_fds": () if lock is None else (lock,)}
        try:
            if isinstance(stdin, bytes):
                return Wrapper(self.cwd).execute(command, istream=subprocess.PIPE, as_process=True, env=env, **extra)
            with stdin.open("rb") as stream:
                return Wrapper(self.cwd).execute(command, istream=stream, as_process=True, env=env, **extra)
        except GitCommandNotFound as error:
            raise GitError("git_failed", f"git could not be started: {error.status}") from None

    def _variables(self) -> dict[str, str]:
        env = {"GIT_NO_REPLACE_OBJECTS": "1", **self.mode.variables}
        if not self.interactive:
            env["GIT_TERMINAL_PROMPT"] = "0"
        if self.mode is _AS_USER:
            env |= {name: os.environ[name] for name in _LOCALE if name in os.environ}
        paths = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.work_tree, "GIT_INDEX_FILE": self.index}
        return env | dict(self.env) | {name: str(path) for name, path in paths.items() if path}

    def _unsetting(self, env: Mapping[str, str]) -> list[str]:
        """GitPython passes on the whole environment, and has no way to leave a variable out."""
        unwanted = [*filter(self.mode.dropped.fullmatch, os.environ), *(_LOCALE if self.mode is _AS_USER else ())]
        options = [word for name in unwanted if name not in env for word in ("-u", name)]
        return ["env", *options] if options else []


class _ErrorStream:
    def __init__(self, on_line: Callable[[str], None] | None) -> None:
        self._on_line = on_line
        self._unsaid = bytearray()

    def feed(self, chunk: bytes) -> None:
        self._unsaid += chunk
        if self._on_line and b"\n" in chunk:
            *whole_lines, self._unsaid = self._unsaid.split(b"\n")
            for line in whole_lines:
                self._on_line(line.decode(errors="replace"))

    @property
    def tail(self) -> str:
        return one_line(self._unsaid[-_QUOTED_ERROR:].decode(errors="replace"), _QUOTED_ERROR)


def _end_with_descendants(child: "subprocess.Popen[bytes]") -> None:
    """An interactive child shares our process group, so it cannot be ended through that."""
    import psutil

    for process in (psutil.Process(child.pid), *psutil.Process(child.pid).children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            process.terminate()
    try:
        child.wait(_GRACE_S)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def nul_joined(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def lines(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\n" for item in items)


def git_version() -> str:
    fix = "install git {}.{} or newer".format(*OLDEST)
    if not shutil.which("git"):
        raise Refusal("no_git", "git is not installed", fix)
    try:
        version = Git(Path("/")).with_user_config().text("version").removeprefix("git version ")
    except (ImportError, GitError) as error:
        raise Refusal("no_git", f"git does not work: {one_line(str(error))}", fix) from None
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise Refusal("old_git", f"git {version} is too old", fix)
    return version
