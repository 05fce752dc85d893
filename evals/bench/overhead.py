"""What a whole run costs beyond Codex itself, beside a peer and beside plain git; and what the quick commands cost."""

import contextlib
import itertools
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from evals.bench.timing import MACHINE, medians, ratio_row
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


def main() -> None:
    with tempfile.TemporaryDirectory() as peers, rigged() as rig:
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", peers, _PEER], check=True)
        Path(peers, "peer.mjs").write_text(_PEER_PROGRAM)
        rig.model.script(Shell("echo two > a.txt"), hand_off("a.txt"))
        small = _project(rig, 100)
        large = _project(rig, 20_000)
        places = itertools.count()
        whole = partial(rig.runner, "start", "--worktree", "--trusted", "--auth", "copy", "--verify", "true", "Edit")
        quick = medians(
            {
                "run": partial(whole, cwd=small),
                "codex": _bare_codex(rig, small),
                "peer": partial(rig.run, shutil.which("node") or "node", f"{peers}/peer.mjs", cwd=small),
                "typer": partial(rig.run, sys.executable, "-c", "import typer"),
                "help": partial(rig.runner, "--help"),
                "ls": partial(rig.runner, "ls", cwd=small),
            },
            rounds=15,
        )
        slow = medians(
            {
                "run": partial(whole, cwd=large),
                "codex": _bare_codex(rig, large),
                "git": lambda: rig.run("git", "worktree", "add", "-q", rig.folder / f"w{next(places)}", cwd=large),
            },
            rounds=7,
        )
    rows = [
        ratio_row("overhead, 100 files", quick["run"] - quick["codex"], _PEER, quick["peer"], 0.4),
        ratio_row("overhead, 20,000 files", slow["run"] - slow["codex"], "git worktree add", slow["git"], 1.5),
        ratio_row("runner --help", quick["help"], "import typer", quick["typer"], 2.5),
        ratio_row("runner ls", quick["ls"], "import typer", quick["typer"], 2.5),
    ]
    publish("overhead", rows, machine=MACHINE, small=quick, large=slow)


def _project(rig: Rig, size: int) -> Path:
    files = {f"d{number // 100}/f{number}.py": f"value = {number}\n" * 40 for number in range(size - 1)}
    repo = rig.make_repo(f"files-{size}", {**files, "a.txt": "one\n"})
    rig.git("gc", "-q", cwd=repo)
    return repo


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
