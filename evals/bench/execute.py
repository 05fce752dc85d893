"""What a sandbox adds to a snippet: the Python call beside a bare Python, and the command beside `srt`."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import runner
from evals.arguments import positive
from evals.bench.timing import MACHINE, medians, ratio_row
from evals.report import RESULTS, publish
from evals.rig import Rig, rigged

_PEER = "@anthropic-ai/sandbox-runtime"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m evals.bench.execute", description=__doc__)
    parser.add_argument("--repeats", type=positive, default=21, help="Default: 21, and five times that for the call.")
    parser.add_argument("--out", type=Path, default=RESULTS, help="Where execute.json and execute.md go.")
    given = parser.parse_args()
    if missing := [tool for tool in ("npm", "socat", "rg") if not shutil.which(tool)]:
        parser.error(f"srt needs npm, socat and ripgrep, and this machine has no {' and no '.join(missing)}")
    with rigged() as rig:
        rig.env["RUNNER_BACKEND"] = "bubblewrap"
        srt, version = _install_peer(rig.folder / "peer")
        rows = [_call(rig, 5 * given.repeats), _command(rig, srt, given.repeats)]
    publish("execute", rows, given.out, repeats=given.repeats, machine=MACHINE, peer=f"{_PEER} {version}")


def _call(rig: Rig, rounds: int) -> dict[str, object]:
    """Both sides start the same program: the system's Python, with no virtual environment to slow it."""

    def sandboxed() -> None:
        if (done := runner.execute("print(1)")).stdout != "1\n":
            raise RuntimeError(f"the snippet did not do what was timed: {done}")

    def bare() -> None:
        subprocess.run(["python3", "-c", "print(1)"], capture_output=True, check=True)

    with mock.patch.dict(os.environ, rig.env, clear=True):
        taken = medians({"ours": sandboxed, "bare": bare}, rounds)
    return ratio_row('runner.execute("print(1)")', taken["ours"], 'python3 -c "print(1)"', taken["bare"], 3)


def _command(rig: Rig, srt: Path, rounds: int) -> dict[str, object]:
    (rig.repo / "empty.sh").touch()
    ours = Path(sys.executable).with_name("runner")
    path = {"PATH": f"{Path(shutil.which('node') or '/usr/bin/node').parent}:{rig.env['PATH']}"}
    taken = medians(
        {"ours": lambda: rig.run(ours, "exec", "empty.sh"), "srt": lambda: rig.run(srt, "true", env=path)}, rounds
    )
    return ratio_row("runner exec empty.sh", taken["ours"], "srt true", taken["srt"], 1)


def _install_peer(folder: Path) -> tuple[Path, str]:
    install = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", str(folder)]
    subprocess.run([*install, _PEER], check=True, stdin=subprocess.DEVNULL, timeout=300)
    manifest = json.loads((folder / "node_modules" / _PEER / "package.json").read_bytes())
    return folder / "node_modules/.bin/srt", manifest["version"]


if __name__ == "__main__":
    main()
