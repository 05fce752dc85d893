"""What a whole run costs beyond Codex itself, from each caller and beside a peer; and what the quick commands cost."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from evals.bench import callers
from evals.bench.projects import project_of
from evals.bench.timing import MACHINE, medians_of, ratio_row, seconds_for
from evals.report import publish
from evals.rig import Done, Rig, rigged
from runner.agents.codex.accounts import answer_account_call
from runner.agents.codex.command import Provider, exec_arguments
from runner.agents.codex.host import bundled_package
from runner.agents.handoff import schema_for
from runner.config.settings import Settings
from runner.features.demo.model import Shell, hand_off

_PEER = "@ai-hero/sandcastle@0.13.0"
_PEER_PROGRAM = """
import { run } from "@ai-hero/sandcastle";
import { bwrap } from "@ai-hero/sandcastle/sandboxes/bwrap";
const agent = {
  name: "idle", env: {}, captureSessions: false,
  buildPrintCommand: () => ({ command: "true" }), parseStreamLine: () => [],
};
const branchStrategy = { type: "branch", branch: `peer-${process.pid}` };
await run({ agent, sandbox: bwrap(), prompt: "Do nothing", branchStrategy });
"""
# With no search for garbage and no tidying up, so that nothing but the imports is timed.
_LIBRARIES_ALONE = """
import gc, os
gc.disable()
import filelock, git, h11, platformdirs, tomlkit, typer
from pydantic import BaseModel
class Model(BaseModel): pass
os._exit(0)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as peers, rigged() as rig:
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", peers, _PEER], check=True)
        Path(peers, "peer.mjs").write_text(_PEER_PROGRAM)
        rig.model.script(Shell("echo two > a.txt"), hand_off("a.txt"))
        repo = project_of(rig, 100)
        rig.commit({"runner.toml": 'verify = ["true"]\n'}, cwd=repo)
        rig.runner("trust", cwd=repo)
        codex = _bare_codex(rig, repo)
        commands: dict[str, Callable[[], Done]] = {
            "runner start": partial(rig.runner, "start", "--worktree", "Edit", cwd=repo),
            "codex": codex,
            "two of codex": partial(_twice_at_once, codex),
            "peer": partial(rig.run, shutil.which("node") or "node", f"{peers}/peer.mjs", cwd=repo),
            "typer": partial(rig.run, sys.executable, "-c", "import typer"),
            "libraries": partial(rig.run, sys.executable, "-c", _LIBRARIES_ALONE),
            "help": partial(rig.runner, "--help"),
            "ls": partial(rig.runner, "ls", "--limit", "10", cwd=repo),
        }
        with callers.running(rig, repo) as warm:
            timed = {name: partial(seconds_for, name, command) for name, command in commands.items()}
            taken = medians_of(timed | warm, rounds=9)
    targets = {"runner start": 0.55} | dict.fromkeys(warm, 0.25)
    bare = dict.fromkeys(targets, taken["codex"]) | {callers.CANDIDATES: taken["two of codex"]}
    rows = [
        ratio_row(f"overhead of {name}", taken[name] - bare[name], _PEER, taken["peer"], target)
        for name, target in targets.items()
    ]
    rows.append(ratio_row("importing the libraries alone", taken["libraries"], _PEER, taken["peer"], None))
    rows.append(ratio_row("runner --help", taken["help"], "import typer", taken["typer"], 2.5))
    rows.append(ratio_row("runner ls", taken["ls"], "import typer", taken["typer"], 2.5))
    publish("overhead", rows, machine=MACHINE, seconds=taken)


def _twice_at_once(command: Callable[[], Done]) -> Done:
    """The one that failed, if any."""
    with ThreadPoolExecutor() as pool:
        both = [pool.submit(command) for _ in range(2)]
    return max((each.result() for each in both), key=lambda done: abs(done.code))


def _bare_codex(rig: Rig, repo: Path) -> Callable[[], Done]:
    """The same command line, login and script as in the guest, with a new Codex home each time."""
    clone = repo.with_name(f"{repo.name}-bare")
    schema = rig.folder / "schema.json"
    rig.git("clone", "-q", repo, clone)
    schema.write_text(json.dumps(schema_for("bare")))
    listener = socket.create_server(("127.0.0.1", 0))
    accounts = f"http://localhost:{listener.getsockname()[1]}/backend-api/"
    provider = Provider(rig.model.url, uses_login=True, account_url=accounts)
    arguments = exec_arguments(Settings(), provider, folder=str(clone), writable=[], schema=str(schema))

    def answer_accounts() -> None:
        while True:
            with listener.accept()[0] as connection, contextlib.suppress(OSError):
                answer_account_call(connection, rig.account.id)

    threading.Thread(target=answer_accounts, daemon=True).start()

    def run() -> Done:
        env = {"CODEX_HOME": tempfile.mkdtemp(dir=rig.home)}
        shutil.copy(rig.login, env["CODEX_HOME"])
        return rig.run(f"{bundled_package()}/bin/codex", *arguments, cwd=clone, env=env, stdin=b"Edit")

    return run


if __name__ == "__main__":
    main()
