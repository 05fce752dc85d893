"""`runner.execute`: log, scan, run in a fresh sandbox, collect, tear down."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Unpack

from runner.errors import UsageError, describe
from runner.files import private_folder, remove_tree
from runner.preflight import grants
from runner.process import Cancellation
from runner.sandbox import backends
from runner.sandbox.protocol import GUEST_HOME, AppliedLimit, BackendInfo, Command, Handle, Mount, Sandbox, Spec
from runner.snippets import backend, files, languages, log
from runner.snippets.result import Capture, Execution
from runner.snippets.scan import scan
from runner.snippets.settings import Options, SnippetSettings, settle
from runner.snippets.verdict import judge
from runner.store.home import Home
from runner.store.journal import Journal
from runner.text import some_of
from runner.units import MIB, format_size

if TYPE_CHECKING:
    from runner.egress.gateway import Decision, Gateway

CODE_LIMIT = MIB
_TASK_ID_LIMIT = 256
_MOST_BLOCKED = 100
_MOST_INTERRUPTIONS = 20


def execute(
    code: str,
    language: str = "python",
    *,
    task_id: str | None = None,
    filename: str | None = None,
    cancellation: Cancellation | None = None,
    **options: Unpack[Options],
) -> Execution:
    """Run one snippet in a fresh sandbox, as `runner exec` does. It may be called from many threads at once.

    Whatever the snippet does is a result. `UsageError` and `Refusal` mean that it was not run, and any other
    `RunnerError` that the sandbox broke. Of ``filename`` only the suffix counts, which tells `.mjs` from `.cjs`.
    """
    _check(code, task_id)
    home = Home.current()
    settings = settle(options)
    chosen = languages.named(language)
    suffix = os.path.splitext(filename or "")[1].lower()
    name = "snippet" + (suffix if suffix in chosen.suffixes else chosen.suffixes[0])
    given = files.input_mounts(settings.files, name, home)
    shared = [grants.read_only_mount(str(path), home) for path in settings.ro]
    if settings.out:
        files.check_output_folder(settings.out)
    entry = log.Entry.new(home, task_id)
    execution = Execution(entry.id, datetime.now(UTC).isoformat(), chosen.name, task_id)
    if settings.allow_host:
        from runner.egress.rules import HostRule

        execution.allowed_hosts = [str(HostRule.parse(host)) for host in settings.allow_host]
    if settings.scan != "off":
        execution.findings = [finding._asdict() for finding in scan(code, chosen.name)]
    journal = Journal(entry.journal)
    job = _Job(entry, journal, execution, settings, chosen, name, given, shared, cancellation or Cancellation())
    with contextlib.ExitStack() as owned:
        # Opening and closing are inside it too, since Ctrl-C can come at any moment.
        try:
            owned.enter_context(log.opened(entry, journal, {**execution.as_json(), "code": code}))
            if not _is_blocked(execution, settings):
                job.run(code)
                job.collect()
            job.close()
        except BaseException as error:
            _despite_interrupts(functools.partial(job.close_after, error))
            raise
    return execution


def _despite_interrupts(step: Callable[[], None]) -> None:
    """Begin a step again when Ctrl-C or the like cuts it short, and raise that only once it is done."""
    interruption = None
    for _ in range(_MOST_INTERRUPTIONS):
        try:
            step()
            break
        except Exception:
            raise
        except BaseException as error:
            interruption = interruption or error
    if interruption:
        raise interruption


def _check(code: str, task_id: str | None) -> None:
    if not isinstance(code, str):
        raise UsageError("bad_code", f"the code is {type(code).__name__}, not text", "pass a str")
    try:
        size = len(code.encode())
    except UnicodeEncodeError:
        raise UsageError("bad_code", "the code is not valid Unicode", "remove its lone surrogates") from None
    if size > CODE_LIMIT:
        raise too_long()
    if task_id is not None and not (isinstance(task_id, str) and 0 < len(task_id) <= _TASK_ID_LIMIT):
        raise UsageError("bad_option", f"--task-id is not 1 to {_TASK_ID_LIMIT} characters of text", "correct it")
    if task_id and not task_id.isprintable():
        raise UsageError("bad_option", "--task-id holds a character that cannot be printed", "remove it")


def too_long() -> UsageError:
    return UsageError("code_too_long", f"the code is longer than {format_size(CODE_LIMIT)}", "pass data with --file")


def _is_blocked(execution: Execution, settings: SnippetSettings) -> bool:
    if settings.scan == "block" and execution.findings:
        found = [f"{finding['rule']} (line {finding['line']})" for finding in execution.findings]
        execution.status = "blocked"
        execution.reason = f"the scan found {some_of(found)}"
    return execution.status == "blocked"


@dataclass
class _Job:
    entry: log.Entry
    journal: Journal
    execution: Execution
    settings: SnippetSettings
    language: languages.Language
    name: str
    given: list[Mount]
    shared: list[Mount]
    cancellation: Cancellation
    sandbox_is_gone: bool = False

    def __post_init__(self) -> None:
        self.scratch = self.entry.folder / "scratch"
        self.home = self.entry.folder / "home"

    def run(self, code: str) -> None:
        execution = self.execution
        settings = self.settings
        info = backend.choose(settings, self.entry.home)
        execution.backend = info.backend
        execution.warnings = list(info.warnings)
        sandbox, folder = self._create(info, code)
        out = Capture(settings.max_output, languages.STARTED)
        err = Capture(settings.max_output)
        argv = languages.launcher(self.language, self.name, settings)
        with self._gateway() as gateway:
            result = sandbox.run(
                Command(
                    argv, settings.timeout, out.write, err.write, folder, gateway=gateway, should_stop=self._cancelled
                )
            )
        if out.is_empty and result.exit_code == languages.NO_RUNTIME_EXIT:
            raise self.language.no_runtime(f"the image {info.image}" if info.image else f"a {info.backend} guest")
        execution.stdout = out.text()
        execution.stderr = err.text()
        execution.truncated = [name for name, stream in (("stdout", out), ("stderr", err)) if stream.cut]
        self._record_limits(sandbox)
        judge(execution, result, settings, self.scratch, self.home)

    def collect(self) -> None:
        """The sandbox goes first, so that no guest can change a file while it is collected."""
        execution = self.execution
        settings = self.settings
        if not settings.out:
            return
        if not self._remove_sandbox():
            execution.warnings.append("no file was collected, since the sandbox could not be confirmed as removed")
        else:
            own = [self.name, *(path.name for path in settings.files)]
            execution.files, warnings = files.collect(self.scratch, settings.out, own, settings.limits.disk or 0)
            execution.warnings += warnings

    def close(self) -> None:
        """It does only what is still undone, so it may be called again."""
        execution = self.execution
        is_gone = self._remove_sandbox()
        if not is_gone and (warning := str(log.left_behind(self.entry))) not in execution.warnings:
            execution.warnings.append(warning)
        try:
            if is_gone and execution.status != "success":
                for folder in (self.scratch, self.home):
                    remove_tree(folder)  # first, since they may be what has filled the disk
            if "finished" not in self.journal.steps:
                self.journal.append("finished", {"record": vars(execution)})
            if is_gone:
                remove_tree(self.entry.folder)
        except OSError as error:
            execution.warnings.append(f"it was not closed in the log: {describe(error)} (try: runner recover)")

    def close_after(self, error: BaseException) -> None:
        backend.forget()
        self.execution.status = "error"
        self.execution.reason = describe(error) if isinstance(error, Exception) else "it was cancelled"
        if self.journal.steps:
            self.close()
        else:
            log.discard(self.entry)

    def _remove_sandbox(self) -> bool:
        self.sandbox_is_gone = self.sandbox_is_gone or log.remove_sandbox(self.entry, self.journal)
        return self.sandbox_is_gone

    def _create(self, info: BackendInfo, code: str) -> tuple[Sandbox, str]:
        entry = self.entry
        backend = backends.load(info.backend)
        for folder in (self.scratch, self.home, entry.backend_folder):
            private_folder(folder)
        (self.scratch / self.name).write_bytes(code.encode())
        files.link_inputs(self.given, self.scratch)
        workspace = Mount(self.scratch, backend.workspace_path(self.scratch), writable=True)
        mounts = [Mount(self.home, GUEST_HOME, writable=True), *self.given, *self.shared]

        def remember(handle: Handle) -> None:
            self.journal.append("sandbox.identified", {"ledger": {"offer": vars(info), "handle": handle}})

        spec = Spec(entry.sandbox_name, entry.backend_folder, workspace, mounts, self.settings.limits, entry.folder)
        return backend.create(info, spec, remember), workspace.target

    def _cancelled(self) -> bool:
        return self.cancellation.signal_number is not None

    @contextlib.contextmanager
    def _gateway(self) -> Iterator["Gateway | None"]:
        if not self.settings.allow_host:
            yield None
            return
        from runner.egress.gateway import Gateway
        from runner.egress.rules import HostRule, Policy, join_authority
        from runner.egress.upstream import Routes

        blocked: dict[str, None] = {}

        def note(decision: "Decision") -> None:
            if not decision.allowed and len(blocked) < _MOST_BLOCKED:
                blocked[join_authority(decision.host, decision.port)] = None

        policy = Policy([HostRule.parse(host) for host in self.settings.allow_host])
        with Gateway(policy, note, routes=Routes.from_environment()) as gateway:
            yield gateway
        self.execution.blocked_hosts = list(blocked)

    def _record_limits(self, sandbox: Sandbox) -> None:
        in_force = sandbox.in_force()
        settings = self.settings
        cpu_time = (
            AppliedLimit(math.ceil(settings.cpu_time), True, "rlimit")
            if settings.cpu_time
            else AppliedLimit(None, False, "none")
        )
        applied_limits = {
            "timeout": AppliedLimit(settings.timeout, True, "deadline"),
            "cpu_time": cpu_time,
            **in_force.applied_limits,
            "file_size": AppliedLimit(settings.file_size, True, "rlimit"),
            "output": AppliedLimit(settings.max_output, True, "cut"),
        }
        self.execution.limits = {name: limit._asdict() for name, limit in applied_limits.items()}
        self.execution.not_enforced = list(in_force.not_enforced)
