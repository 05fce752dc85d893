"""Git as the user would run it, with their identity, hooks, filters and signing. Only `runner apply` may use it."""

import contextlib
import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from runner.process import Sink, supervise
from runner.text import one_line
from runner.units import format_duration
from runner.workspace.git import GitError

_TIMEOUT_S = 1800
# The gate found the repository without these, so they must not lead to another one now.
_REDIRECTING = re.compile(
    r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|NAMESPACE|PREFIX|CONFIG"
    r"|\w+_PATHSPECS)"
)
_ALWAYS = (
    *("core.fsmonitor=false", "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false"),
    "core.fsync=committed,reference",  # or a power cut could leave an object or the branch empty
)
# A private index must be whole in one file, and say nothing of the folder that it was used with.
_PRIVATE_INDEX = ("core.splitIndex=false", "core.untrackedCache=false")


@dataclass(frozen=True)
class UsersGit:
    checkout: Path
    overrides: tuple[str, ...] = ()
    interactive: bool = False
    """Leave it the terminal, on which a signing program can ask for a passphrase."""
    should_stop: Callable[[], bool] = lambda: False
    index: Path | None = None
    git_dir: Path | None = None
    """Needed where ``checkout`` is a folder of ours, from which git would not find it."""

    def with_config(self, *overrides: str) -> "UsersGit":
        return replace(self, overrides=(*self.overrides, *overrides))

    def without_hooks(self) -> "UsersGit":
        return self.with_config(f"core.hooksPath={os.devnull}")

    def with_index(self, index: Path) -> "UsersGit":
        return replace(self, index=index).with_config(*_PRIVATE_INDEX)

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        sink: Sink | None = None,
        on_line: Callable[[str], None] | None = None,
        on_start: Callable[[int], None] = lambda pid: None,
    ) -> str:
        """The output, unless it goes to ``sink``.

        What git and the hooks say besides goes to ``on_line``, or else into the error.
        ``on_start`` gets the process id before git gets any of ``stdin``.
        """
        out, err = bytearray(), bytearray()

        def pass_on(chunk: bytes) -> None:
            err.extend(chunk)
            if on_line and b"\n" in chunk:
                whole, _, err[:] = bytes(err).rpartition(b"\n")
                for line in whole.decode(errors="replace").split("\n"):
                    on_line(line)

        env = {name: value for name, value in os.environ.items() if not _REDIRECTING.fullmatch(name)}
        env |= {"GIT_NO_REPLACE_OBJECTS": "1"} | ({} if self.interactive else {"GIT_TERMINAL_PROMPT": "0"})
        if self.index:
            env["GIT_INDEX_FILE"] = str(self.index)
        if self.git_dir:
            env |= {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.checkout)}
        command = ["git", *(word for pair in (*_ALWAYS, *self.overrides) for word in ("-c", pair)), *arguments]
        pipe, apart = subprocess.PIPE, not self.interactive
        child = subprocess.Popen(
            command, cwd=self.checkout, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=apart
        )
        try:
            on_start(child.pid)
            ending = supervise(
                child,
                timeout=_TIMEOUT_S,
                stdin=stdin,
                stdout=sink or out.extend,
                stderr=pass_on,
                should_stop=self.should_stop,
            )
        finally:
            if child.poll() is None:
                _end_tree(child)
        if ending != "exited":
            how = "was stopped" if ending == "stopped" else f"did not finish in {format_duration(_TIMEOUT_S)}"
            raise GitError("git_failed", f"git {arguments[0]} {how}")
        if child.returncode:
            said = one_line(err[-600:].decode(errors="replace"), 600)
            raise GitError("git_failed", f"git {arguments[0]} failed" + (f": {said}" if said else ""))
        return os.fsdecode(bytes(out)).removesuffix("\n")


def _end_tree(child: "subprocess.Popen[bytes]") -> None:
    """A child that shares our process group cannot be ended through it."""
    import psutil

    for process in (psutil.Process(child.pid), *psutil.Process(child.pid).children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            process.terminate()
    try:
        child.wait(3)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
