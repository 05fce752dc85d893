"""A back end's command-line program, pinned to the engine that preflight found."""

import json
import os
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from runner.errors import RunnerError
from runner.models import Model
from runner.process import capture, spawn
from runner.sandbox.protocol import NotInstalled
from runner.text import one_line

ANSWER_TIMEOUT_S = 20
"""For a question that a healthy engine answers at once."""
CHANGE_TIMEOUT_S = 60


class Client(Model):
    name: str
    program: str
    env: dict[str, str | None]
    """The variables that choose the engine, set or unset. Recovery from another shell must find the same one."""
    global_options: list[str] = []

    @classmethod
    def find(cls, name: str, variables: Collection[str], fix: str) -> Self:
        if not (program := shutil.which(name)):
            raise NotInstalled("no_sandbox", f"{name} is not installed", fix)
        return cls(name=name, program=os.path.abspath(program), env={key: os.environ.get(key) for key in variables})

    def environment(self) -> dict[str, str]:
        return {key: value for key, value in {**os.environ, **self.env}.items() if value is not None}

    def start(self, *arguments: str, cwd: Path = Path("/")) -> "subprocess.Popen[bytes]":
        return spawn([self.program, *self.global_options, *arguments], env=self.environment(), cwd=cwd)

    def try_call(
        self, *arguments: str, timeout: float | None = None, stdin: bytes = b""
    ) -> "subprocess.CompletedProcess[bytes]":
        """Failing is a result. A client that hangs or cannot be started raises `RunnerError`."""
        try:
            argv = [self.program, *self.global_options, *arguments]
            return capture(argv, timeout=timeout or ANSWER_TIMEOUT_S, stdin=stdin, env=self.environment())
        except OSError as error:
            raise RunnerError("no_sandbox", f"{self.program}: {error.strerror}", f"install {self.name}") from None

    def call(self, *arguments: str, timeout: float | None = None, stdin: bytes = b"") -> str:
        done = self.try_call(*arguments, timeout=timeout, stdin=stdin)
        if done.returncode:
            message = f"`{self.name} {arguments[0]}` failed: {error_text(done)}"
            raise RunnerError("sandbox_broken", message, f"runner doctor --backend {self.name}")
        return done.stdout.decode(errors="replace")

    def call_json(self, *arguments: str) -> Any:
        return self.parse_json(self.call(*arguments))

    def parse_json(self, text: str) -> Any:
        """The first JSON value that starts a line, whatever notices surround it. Having none is never "empty"."""
        start = 0
        for line in text.splitlines(keepends=True):
            if line.startswith(("{", "[")) or line.strip() == "null":
                try:
                    return json.JSONDecoder().raw_decode(text[start:].lstrip())[0]
                except ValueError:
                    pass
            start += len(line)
        message = f"{self.name} answered with no JSON: {one_line(text) or 'nothing at all'}"
        raise RunnerError("sandbox_broken", message, f"runner doctor --backend {self.name}")


def error_text(done: "subprocess.CompletedProcess[bytes]") -> str:
    output = (done.stderr or done.stdout)[-600:].decode(errors="replace")
    return one_line(output, 600) or f"exit code {done.returncode}"


def linux_machine(name: str) -> str:
    """An architecture, as Linux and Python's wheels spell it."""
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name.lower(), name.lower())
