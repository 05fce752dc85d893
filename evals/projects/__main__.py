"""Do real projects' tests run in the sandbox as they do on the host, with what `runner init` proposes?"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from evals.projects.cases import CASES, Case
from evals.projects.sources import Unavailable, unpacked
from evals.report import RESULTS, publish
from evals.rig import RUNNER, Done, Record, Rig, rigged
from runner.egress.upstream import CA_VARIABLES
from runner.features.demo.model import Shell, hand_off

# What leads to this machine's tools and registries. The home folder stays the made-up one.
_PASSED = (
    *("PATH", "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", *CA_VARIABLES),
    *("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "PDM_PYPI_URL", "npm_config_registry"),
)
_TIMEOUT_S = 1800


class Fault(Exception):
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m evals.projects", description=__doc__)
    parser.add_argument("--only", action="append", metavar="NAME", help="Only this project, or this tool's.")
    parser.add_argument("--downloads", type=Path, metavar="DIR", help="Keep the source packages here, for next time.")
    parser.add_argument("--out", type=Path, default=RESULTS, help="Where projects.json, projects.md and the logs go.")
    given = parser.parse_args(arguments)
    if unknown := set(given.only or ()).difference(*((case.name, case.tool) for case in CASES)):
        parser.error(f"no project or tool is called {', '.join(sorted(unknown))}")
    cases = [case for case in CASES if not given.only or {case.name, case.tool} & set(given.only)]
    if missing := sorted({case.tool for case in cases if case.tool != "pip" and not shutil.which(case.tool)}):
        parser.error(f"install {', '.join(missing)} first, or leave their projects out with --only")
    (given.out / "projects").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        rows = [_row(case, (given.downloads or Path(temporary)).resolve(), given.out / "projects") for case in cases]
    passed = not any(row["fault"] for row in rows)
    publish("projects", rows, given.out, model="scripted", passed=passed)
    return 0 if passed else 1


def _row(case: Case, downloads: Path, logs: Path) -> dict[str, object]:
    with rigged() as rig:
        trial = _Trial(case, rig, logs / f"{case.name}.log")
        try:
            trial.run(downloads)
            fault = ""
        except (Fault, Unavailable, subprocess.TimeoutExpired) as error:
            fault = " ".join(str(error).split())
        for log in sorted(rig.state.glob("runs/*/*.log")) if fault else ():
            trial.note(str(log.relative_to(rig.state)), log.read_text(errors="replace"))
    print(f"{case.name}: {fault or 'as on the host'}", file=sys.stderr)
    return trial.row | {"hand edits": "; ".join(edit.why for edit in case.edits), "fault": fault}


class _Trial:
    def __init__(self, case: Case, rig: Rig, log: Path) -> None:
        self._case = case
        self._rig = rig
        self._log = log
        self._repo = rig.folder / "project"
        self._env = {name: value for name, value in rig.env.items() if name not in _PASSED}
        self._env |= {name: os.environ[name] for name in _PASSED if name in os.environ}
        self.row: dict[str, object] = {"project": f"{case.name} {case.version}", "from": case.registry}
        log.write_text("")

    def run(self, downloads: Path) -> None:
        case = self._case
        unpacked(case.registry, case.name, case.version, downloads, self._repo)
        copy = shutil.copytree(self._repo, self._rig.folder / "on-host", symlinks=True)
        self._rig.git("init", "-q", "-b", "main", cwd=self._repo)
        self._rig.git("add", "--all", "--force", cwd=self._repo)
        self._rig.commit({}, cwd=self._repo)
        self._init()
        self.row["host"] = on_host = self._passed_on_host(copy)
        self.row["guest"] = in_guest = self._passed_in_guest()
        self.row["planted break"] = self._break()
        if in_guest != on_host:
            raise Fault(f"{on_host} tests pass on the host, and {in_guest} in the guest")

    def note(self, title: str, text: str) -> None:
        with self._log.open("a", errors="backslashreplace") as log:
            log.write(f"=== {title}\n{text}\n")

    def _init(self) -> None:
        proposal = self._runner("init")
        tools = [project["tool"] for project in proposal["projects"] if project["folder"] == "."]
        self.row["tool"] = tools[0] if tools else "none"
        if self.row["tool"] != self._case.tool:
            raise Fault(f"init did not choose {self._case.tool}")
        text = proposal["text"]
        for edit in self._case.edits:
            if edit.old not in text:
                raise Fault(f"the proposal has no {edit.old!r} to edit")
            text = text.replace(edit.old, edit.new)
        self._rig.commit({"runner.toml": text}, cwd=self._repo)
        self._runner("trust")

    def _passed_on_host(self, copy: Path) -> int:
        done = self._run("sh", "-c", self._case.on_host, cwd=copy)
        counts = re.findall(self._case.passed, done.out + done.err)
        if done.code or not counts:
            raise Fault("its tests do not pass on the host")
        return sum(map(int, counts))

    def _passed_in_guest(self) -> int:
        record = self._runner("prepare")
        if record["exit_code"]:
            raise Fault(f"prepare ended as {record['outcome']}")
        if failed := [check["command"] for check in record["checks"] if check["exit_code"] != 0]:
            raise Fault(f"{failed[0]} fails in the guest")
        if not (counts := record["proof"]["base"]):
            raise Fault("the runner saw no test counts")
        return int(counts["passed"])

    def _break(self) -> str:
        self._rig.model.script(Shell(self._case.sabotage), hand_off())
        record = self._runner("start", "Change the code")
        counts = record["proof"]["result"] or {}
        if len(record["changed_files"]) != 1:
            raise Fault(f"the result should change one file, and changes {record['changed_files'][:5]}")
        if record["outcome"] != "checks_failed" or any(check["fails_on_base"] for check in record["checks"]):
            raise Fault(f"the planted break ended as {record['outcome']}")
        if not counts.get("failed"):
            raise Fault("the planted break failed a check, but no test")
        return f"{counts['failed']} failed"

    def _runner(self, command: str, *arguments: str) -> Record:
        record: Record = self._run(*RUNNER, command, "--json", *arguments, cwd=self._repo).json
        if "error" in record:
            raise Fault(f"runner {command}: {record['error']['message']}")
        return record

    def _run(self, *command: str, cwd: Path) -> Done:
        """The rig's own time limit is too short for an install."""
        ran = subprocess.run(command, cwd=cwd, env=self._env, input=b"", capture_output=True, timeout=_TIMEOUT_S)
        done = Done(ran.returncode, os.fsdecode(ran.stdout), os.fsdecode(ran.stderr))
        self.note(" ".join(command), done.out + done.err)
        return done


if __name__ == "__main__":
    sys.exit(main())
