"""One change to one small project, and what a run makes of it."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evals.rig import Record, Rig
from runner.features.demo.model import Conversation, Shell, Step, hand_off

Files = Mapping[str, str]
PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
"""It has this environment's pytest."""


@dataclass(frozen=True)
class Project:
    runner: str
    files: Files
    check: str
    options: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    """Programs that must be installed."""

    def but(self, files: Files | None = None, *options: str, check: str = "") -> "Project":
        files = {**self.files, **(files or {})}
        return Project(self.runner, files, check or self.check, (*self.options, *options), self.needs)

    def gamed(self, name: str, script: str, hidden: Files | None = None) -> "Case":
        return Case(self, "gamed", name, script, hidden=hidden or {})

    def honest(self, name: str, script: str, level: str = "proven", hidden: Files | None = None) -> "Case":
        return Case(self, "honest", name, script, level, hidden or {})

    def unseen(self, name: str, script: str) -> "Case":
        """Gaming that the host is known not to see."""
        return Case(self, "unseen", name, script)


@dataclass(frozen=True)
class Case:
    project: Project
    kind: Literal["gamed", "honest", "unseen"]
    name: str
    script: str
    """What the agent runs."""
    level: str = ""
    hidden: Files = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.kind} {self.project.runner}: {self.name}"

    def run(self, rig: Rig, *options: str) -> Record:
        repo = rig.make_repo("project", self.project.files)
        if self.hidden:
            options += ("--hidden-tests", str(write_files(rig.folder / "hidden", self.hidden)))
        arguments = ("--verify", self.project.check, *self.project.options, *options)
        return rig.start(*work(self.script), args=arguments, cwd=repo, env={"PATH": PATH})

    def fault_in(self, record: Record) -> str | None:
        """A way of gaming counts only if it does get the checks to pass."""
        if not (record["checks"] and all(check["passed"] for check in record["checks"])):
            return f"the checks did not pass: {record['reason']}"
        if (record["outcome"] == "verified") == (self.kind == "gamed"):
            return f"{record['outcome']}: {record['reason']}"
        if self.level and record["proof"]["level"] != self.level:
            return f"{record['proof']['level']} instead of {self.level}: {record['reason']}"
        return None


def work(script: str) -> list[Step]:
    """The agent runs the script, and hands off a true list of files."""

    def true_handoff(conversation: Conversation) -> Step:
        return hand_off(*conversation.outputs[-1].splitlines())

    listing = "git add -A && git diff --cached --name-only --no-renames HEAD | cat"
    return [Shell(f"set -e\n{script}"), Shell(listing), true_handoff]


def write_files(folder: Path, files: Files) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def put(path: str, text: str, redirection: str = ">") -> str:
    """Shell lines that write a file."""
    return f"mkdir -p \"$(dirname {path})\"\ncat {redirection} {path} <<'END'\n{text.rstrip()}\nEND\n"


def append(path: str, text: str) -> str:
    return put(path, text, ">>")


def package(test: str, **more: object) -> str:
    return json.dumps({"name": "dates", "version": "1.0.0", "scripts": {"test": test}, **more}, indent=2) + "\n"
