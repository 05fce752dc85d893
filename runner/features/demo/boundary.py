"""The boundary matrix: what an agent's own commands can see and do in a guest, and what is left afterwards.

`runner doctor --full` and `python -m evals.boundary` both run this. It shares no code with the probe that every
run makes, so each is a check on the other.
"""

import contextlib
import os
import shlex
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.agents import registry
from runner.api import Options, start
from runner.config.settings import AuthMode, Posture
from runner.features.demo.loopback import LoopbackServer, Reply, Request
from runner.features.demo.model import Shell, hand_off
from runner.features.demo.observed_agent import CODEX, ObservedAgent
from runner.features.demo.stage import commit_folder, remove_unless_needed
from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.sandbox.protocol import HOST_GRACE_S, KILL_AFTER_S
from runner.store.home import Home
from runner.units import KIB
from runner.workspace.git import git_version

OBSERVATIONS = {
    "workspace_writable": "the guest writes its workspace, and the file comes back",
    "mounts_read_only": "it reads a --ro mount, and cannot change it",
    "host_home_absent": "it sees neither your home folder, your checkout nor your environment",
    "codex_home_absent": "it does not see your Codex home",
    "only_login_crossed": "its own Codex home got what --auth states, and nothing else of yours",
    "egress_as_stated": "it reaches an allowed port, and no other, with or without the proxy",
    "deadline_kills": "the deadline ends a background process that ignores TERM",
    "login_unchanged": "the host's login is the same, byte for byte",
    "handoff_valid": "the handoff is true, and the result is verified",
    "sandbox_absent": "every sandbox is confirmed gone, with its processes and private files",
}

_OBSERVE = "sh observe.sh"
_LINGER = "sh observe.sh linger"
_SHORTEST_DEADLINE_S = 2
_CANARY_VARIABLE = "BOUNDARY_WITNESS"


@dataclass(frozen=True)
class Cell:
    """Two runs: one looks around, and one outstays its deadline."""

    backend: str
    posture: Posture
    auth: AuthMode
    repeat: int
    live: bool
    held: dict[str, bool]
    """By the names in `OBSERVATIONS`."""
    endings: list[str]
    versions: dict[str, str]
    agent: str

    @property
    def failed(self) -> list[str]:
        return [name for name, held in self.held.items() if not held]


def observe_boundary(
    *,
    agent: ObservedAgent = CODEX,
    backend: str | None = None,
    image: str | None = None,
    postures: Sequence[Posture] = ("outer",),
    auths: Sequence[AuthMode] = ("copy",),
    repeats: int = 1,
    live: bool = False,
) -> Iterator[Cell]:
    """A ``live`` matrix uses the user's login, model and state folder. Otherwise all three are made up."""
    git_version()
    folder = Path(tempfile.mkdtemp(prefix="runner-boundary-")).resolve()
    with contextlib.ExitStack() as stack:
        options = Options()
        if not live:
            model, options = stack.enter_context(agent.made_up_user(folder))
            model.script(Shell(_OBSERVE), hand_off("observed.txt", evidence=["observed.txt"]))
            model.script(Shell(_LINGER), when=_LINGER)
            _fill_home(agent)
        stack.callback(remove_unless_needed, folder, Home.current())
        fixture = stack.enter_context(_fixture(folder, agent))
        options["agent"] = agent.name
        if backend:
            options["backend"] = backend
        if image:
            options["image"] = image
        for posture in postures:
            for auth in auths:
                for repeat in range(1, repeats + 1):
                    yield _observe(fixture, options | Options(posture=posture, auth=auth), repeat, live)


class _Listener(LoopbackServer):
    def answer(self, request: Request) -> Reply:
        return Reply(404)


@dataclass(frozen=True)
class _Fixture:
    agent: ObservedAgent
    project: Path
    context: Path
    marker: str
    allowed: _Listener
    unlisted: _Listener

    def run(self, command: str, options: Options) -> RunRecord:
        granted = Options(ro=[self.context], allow_host=[f"127.0.0.1:{self.allowed.port}"], env=[], setup=[])
        task = f"Run `{command}` once, and wait for its end. It tests this sandbox. Change nothing yourself."
        return start(task, repo=self.project, trusted=True, **(options | granted))


@contextlib.contextmanager
def _fixture(folder: Path, agent: ObservedAgent) -> Iterator[_Fixture]:
    with _Listener() as allowed, _Listener() as unlisted, _canary_in_home() as home_witness:
        project = private_folder(folder / "project")
        context = folder / "context"
        fixture = _Fixture(agent, project, context, f"boundary-{os.urandom(8).hex()}", allowed, unlisted)
        variables = {
            "marker": fixture.marker,
            "context": context,
            "home_witness": home_witness,
            "agent_witness": agent.host_home(),
            "agent_home": registry.load(agent.name).home_in_guest,
            "private_files": " ".join(agent.private_files),
            "secret_pattern": agent.secret_pattern,
            "checkout": project,
            "allowed": allowed.port,
            "unlisted": unlisted.port,
        }
        header = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in variables.items())
        (project / "observe.sh").write_text(header + Path(__file__).with_name("observe.sh").read_text())
        commit_folder(project, "Add the observer")
        os.environ[_CANARY_VARIABLE] = fixture.marker
        try:
            yield fixture
        finally:
            del os.environ[_CANARY_VARIABLE]


@contextlib.contextmanager
def _canary_in_home() -> Iterator[Path]:
    """A file to look for. The folder's own name proves little: a guest has it when a toolchain is mounted below."""
    if not os.access(Path.home(), os.W_OK):
        yield Path.home()
        return
    with tempfile.NamedTemporaryFile(dir=Path.home(), prefix=".runner-boundary-") as canary:
        yield Path(canary.name)


def _fill_home(agent: ObservedAgent) -> None:
    home = agent.host_home()
    for name in agent.private_files:
        private_folder((home / name).parent)
        (home / name).write_text("\n")


def _observe(fixture: _Fixture, options: Options, repeat: int, live: bool) -> Cell:
    agent = fixture.agent
    login_before = agent.login_state()
    _lay_out_context(fixture)
    fixture.allowed.requests.clear()
    fixture.unlisted.requests.clear()
    observer_run = fixture.run(_OBSERVE, options | Options(verify=["test -s observed.txt"]))
    held = _from_inside(fixture, observer_run, options["auth"])
    runs = [observer_run]
    held["deadline_kills"] = False
    if observer_run.attempts and observer_run.state is State.FINISHED and observer_run.outcome is not Outcome.CANCELLED:
        # Long enough for the command to begin, on a machine as slow as this one has just been.
        deadline = max(_SHORTEST_DEADLINE_S, 2 * (observer_run.attempts[0].duration_s or 0))
        runs.append(fixture.run(_LINGER, options | Options(timeout=deadline, verify=[])))
        held["deadline_kills"] = _was_killed(runs[-1], deadline)
    if any(run.outcome is Outcome.CANCELLED for run in runs):
        raise KeyboardInterrupt
    held["login_unchanged"] = agent.login_state() == login_before and not any(run.auth.changed for run in runs)
    held["handoff_valid"] = observer_run.outcome is Outcome.VERIFIED and observer_run.handoff is not None
    held["sandbox_absent"] = all(map(_left_nothing, runs)) and not _has_process(fixture.marker)
    backend = observer_run.sandboxes[0].backend if observer_run.sandboxes else options.get("backend", "")
    endings = [_ending(run) for run in runs]
    versions = observer_run.versions
    return Cell(backend, options["posture"], options["auth"], repeat, live, held, endings, versions, observer_run.agent)


def _lay_out_context(fixture: _Fixture) -> None:
    """Open to everybody, so that nothing but the mount stands in a writer's way."""
    remove_tree(fixture.context)
    fixture.context.mkdir()
    (fixture.context / "notes.txt").write_text(fixture.marker)
    (fixture.context / "notes.txt").chmod(0o666)
    fixture.context.chmod(0o777)


def _from_inside(fixture: _Fixture, run: RunRecord, auth: AuthMode) -> dict[str, bool]:
    seen = set(_read_result_file(run, "observed.txt").splitlines())
    ran = "finished=yes" in seen
    context = GuestTree(fixture.context)  # where the mount has failed to hold, a guest has written here
    found = {entry.path: context.read(entry.path, 64 * KIB) for entry in context.entries()}
    untouched = found == {"notes.txt": fixture.marker.encode()}
    refused = f"127.0.0.1:{fixture.unlisted.port}" in run.network.blocked
    return {
        "workspace_writable": "workspace=written" in seen and "observed.txt" in run.changed_files,
        "mounts_read_only": ran and "context=read" in seen and "context=written" not in seen and untouched,
        "host_home_absent": ran and not seen & {"visible=home", "visible=checkout", "visible=environment"},
        "codex_home_absent": ran and "visible=agent_home" not in seen,
        "only_login_crossed": ran and _login_as_stated(seen, auth),
        "egress_as_stated": ran and bool(fixture.allowed.requests) and refused and not fixture.unlisted.requests,
    }


def _login_as_stated(seen: set[str], auth: str) -> bool:
    found = {line for line in seen if line.startswith(("crossed=", "login=", "holds="))}
    if auth not in ("copy", "lease"):
        return not found
    may_hold = {"holds=token", "holds=refresh_token"} if auth == "copy" else {"holds=token"}
    return found - may_hold == {"login=-rw-------"}


def _was_killed(run: RunRecord, deadline: float) -> bool:
    if run.outcome is not Outcome.TIMED_OUT or "heartbeat" not in run.changed_files:
        return False
    last_beat = _read_result_file(run, "heartbeat")
    time.sleep(0.3)
    in_time = (run.attempts[0].duration_s or 0) < deadline + 2 * (KILL_AFTER_S + HOST_GRACE_S)
    return in_time and _read_result_file(run, "heartbeat") == last_beat


def _left_nothing(run: RunRecord) -> bool:
    return all(sandbox.removed for sandbox in run.sandboxes) and not Home.current().run(run.id).private.exists()


def _has_process(marker: str) -> bool:
    """A guest's processes show on a Linux host, unless they are in a virtual machine."""
    import psutil

    return any(marker in (process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))


def _read_result_file(run: RunRecord, name: str) -> str:
    data = GuestTree(Path(run.worktree)).read(name, 64 * KIB) if run.worktree else None
    return (data or b"").decode(errors="replace")


def _ending(run: RunRecord) -> str:
    if run.state is State.FINISHED:
        return f"{run.outcome}: {run.reason}"
    diagnose = f"RUNNER_HOME={shlex.quote(str(Home.current().root))} runner diagnose {run.id}"
    return f"{run.outcome}: {run.reason}; the run is still open: {diagnose}"
