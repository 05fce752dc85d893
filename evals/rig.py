"""A made-up user's machine: a home folder, a login, a repository and a scripted model, all in one folder.

The tests and the evaluations drive the real `runner` command in it. Nothing of the real user's is read.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from evals.programs import pinned
from evals.scripted import ModelForAnyAgent
from runner.features.demo.account import MadeUpAccount
from runner.features.demo.model import Conversation, Step
from runner.files import remove_tree
from runner.process import wait_until
from runner.store.journal import Journal

ROOT = Path(__file__).resolve().parent.parent
RUNNER = (sys.executable, "-P", "-m", "runner")
ANTHROPIC_KEY = "sk-ant-api03-made-up-7c1f04b9e2d84a6bb35e90c7d1f2a846"
OPENAI_KEY = "sk-made-up-5be0c2a7f91d4e38a6c4b07d"
_TIMEOUT_S = 170
_FILES = {"a.txt": "one\n", "src/app.py": "print('app')\n", ".gitignore": "build/\n"}

Word = str | Path
Record = dict[str, Any]


@dataclass(frozen=True)
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.out)
        except ValueError:
            raise AssertionError(f"not one JSON value: {self}") from None


class Rig:
    execute: Callable[..., "subprocess.CompletedProcess[Any]"] = staticmethod(
        partial(subprocess.run, capture_output=True)
    )
    """The tests put a quicker way in its place."""

    def __init__(self, folder: Path, account: MadeUpAccount, model: ModelForAnyAgent) -> None:
        self.folder = folder
        self.account = account
        self.model = model
        self.home = folder / "home"
        self.state = folder / "state"
        self.codex_home = self.home / ".codex"
        self.login = account.log_in(self.codex_home)
        self.children: list[subprocess.Popen[str]] = []
        (folder / "tmp").mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = Test User\nemail = user@example.com\n[gc]\nauto = 0\n")
        # For a Codex that runs on the host, which would otherwise call OpenAI.
        (self.codex_home / "config.toml").write_text(
            f'openai_base_url = "{model.url}"\nchatgpt_base_url = "http://localhost:{model.port}/backend-api/"\n'
        )
        self.env = {
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "CODEX_HOME": str(self.codex_home),
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": account.token_url,
            "RUNNER_HOME": str(self.state),
            "RUNNER_BACKEND": "bubblewrap",  # never this machine's own container engine
            "RUNNER_MODEL_URL": model.url,
            # Whatever still aims past this machine ends at our own listener.
            **dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{model.port}"),
            "no_proxy": "localhost,127.0.0.1",
        }
        self.repo = self.make_repo("repo")

    def make_repo(self, name: str, files: Mapping[str, str] = _FILES, *init_options: str) -> Path:
        repo = self.folder / name
        repo.mkdir()
        self.git("init", "-q", "-b", "main", *init_options, cwd=repo)
        self.commit(files, cwd=repo)
        return repo

    def commit(self, files: Mapping[str, str], *, cwd: Path | None = None) -> str:
        for name, text in files.items():
            path = (cwd or self.repo) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        self.git("add", "-A", cwd=cwd)
        self.git("commit", "-q", "--allow-empty", "-m", "Add files", cwd=cwd)
        return self.git("rev-parse", "HEAD", cwd=cwd)

    def git(self, *arguments: Word, cwd: Word | None = None) -> str:
        done = self.run("git", *arguments, cwd=cwd)
        assert done.code == 0, done
        return done.out.strip()

    def run(
        self, *argv: Word, cwd: Word | None = None, env: Mapping[str, str] | None = None, stdin: bytes = b""
    ) -> Done:
        done = self.execute(
            argv, cwd=cwd or self.repo, env={**self.env, **(env or {})}, input=stdin, timeout=_TIMEOUT_S
        )
        return Done(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))

    def runner(self, *arguments: Word, **options: Any) -> Done:
        return self.run(*RUNNER, *arguments, **options)

    def spawn(self, *arguments: Word, program: tuple[Word, ...] = RUNNER, **options: Any) -> "subprocess.Popen[str]":
        """Start the runner without waiting for it. The rig kills it at the end, if need be."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        options = {"cwd": self.repo, **streams, **options, "env": {**self.env, **options.get("env", {})}}
        child = subprocess.Popen([*program, *arguments], text=True, **options)
        self.children.append(child)
        return child

    def with_claude(self) -> tuple[str, ...]:
        """Give this user the pinned Claude Code and a made-up key. Return the options of a run that uses them."""
        folder = str(pinned("claude").parent)
        if folder not in self.env["PATH"].split(os.pathsep):
            self.env["PATH"] = folder + os.pathsep + self.env["PATH"]
        self.env["ANTHROPIC_API_KEY"] = ANTHROPIC_KEY
        return ("--agent", "claude", "--model-url", self.model.anthropic_url)

    def start(
        self,
        *steps: Step,
        args: tuple[Word, ...] = (),
        task: str = "Do the task",
        agent: Literal["codex", "claude"] = "codex",
        **options: Any,
    ) -> Record:
        """One whole run, trusted, with these steps for the model. Return its record."""
        self.model.script(*steps)
        choice = self.with_claude() if agent == "claude" else ()
        done = self.runner("start", "--trusted", "--json", *choice, *args, "--", task, **options)
        record: Record = done.json
        assert "error" not in record, done
        assert done.code == record["exit_code"], done
        return record

    def records(self) -> list[Record]:
        return [json.loads(path.read_bytes()) for path in sorted(self.state.glob("runs/*/record.json"))]

    def wait_for_file(self, name: str) -> Path:
        """Wait until a guest has made this file in its worktree."""
        assert wait_until(lambda: any(self.state.glob(f"worktrees/*/{name}")), 90), f"no guest made {name}"
        return next(self.state.glob(f"worktrees/*/{name}"))

    def wait_for_log(self, name: str) -> None:
        """Wait until the command that writes this log has started."""
        assert wait_until(lambda: any(self.state.glob(f"private/*/logs/{name}")), 90), f"no run began {name}"

    @property
    def conversation(self) -> Conversation:
        """The latest agent's."""
        *_, latest = self.model.conversations.values()
        return latest

    @property
    def outputs(self) -> list[str]:
        """What the latest agent's commands printed."""
        return self.conversation.outputs

    @property
    def first_output(self) -> str:
        return self.outputs[0]

    @property
    def tokens(self) -> list[str]:
        return [token for tokens in self.account.issued for token in tokens.values()]

    def close(self) -> None:
        for child in self.children:
            child.kill()
            child.communicate()
        # A run that is left open keeps control groups, or a container, outside the folder.
        for private in self.state.glob("private/*"):
            for command in (("stop",), ("auth", "reconcile", "--discard"), ("recover", "--abandon"), ("recover",)):
                if private.exists():
                    self.runner(*command, private.name, cwd=self.folder)


def record_of(child: "subprocess.Popen[str]", timeout: float = 150) -> Record:
    """Wait for a run that was spawned with `--json`."""
    printed, _ = child.communicate(timeout=timeout)
    record: Record = json.loads(printed)
    return record


def journal_steps(record: Record) -> list[str]:
    return Journal.read(Path(record["run_dir"], "journal.jsonl")).steps


@contextlib.contextmanager
def rigged(under: Path | None = None) -> Iterator[Rig]:
    folder = Path(tempfile.mkdtemp(prefix="rig-", dir=under)).resolve()
    with contextlib.ExitStack() as stack:
        stack.callback(remove_tree, folder)
        account = stack.enter_context(MadeUpAccount())
        model = stack.enter_context(ModelForAnyAgent(account=account))
        yield stack.enter_context(contextlib.closing(Rig(folder, account, model)))
