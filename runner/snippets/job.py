"""One snippet's steps: run it in its sandbox, collect its files, and close."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner.errors import describe
from runner.files import private_folder, remove_tree
from runner.process import Cancellation
from runner.sandbox.owned import Started
from runner.sandbox.protocol import GUEST_HOME, AppliedLimit, BackendInfo, Command, Mount, Sandbox
from runner.snippets import backend, files, languages, log
from runner.snippets.result import Capture, Execution
from runner.snippets.settings import SnippetSettings
from runner.snippets.verdict import judge
from runner.store.journal import Journal

if TYPE_CHECKING:
    from runner.egress.gateway import Gateway


@dataclass
class Job:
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
        started = self._start_sandbox(info, code)
        out = Capture(settings.max_output, languages.STARTED)
        err = Capture(settings.max_output)
        with self._gateway() as gateway:
            command = Command(
                languages.launcher(self.language, self.name, settings),
                timeout=settings.timeout,
                stdout=out.write,
                stderr=err.write,
                cwd=started.spec.workspace.target,
                gateway=gateway,
                should_stop=self._cancelled,
            )
            result = started.run(command)
        if out.is_empty and result.exit_code == languages.NO_RUNTIME_EXIT:
            raise self.language.no_runtime(f"the image {info.image}" if info.image else f"a {info.backend} guest")
        execution.stdout = out.text()
        execution.stderr = err.text()
        execution.truncated = [name for name, stream in (("stdout", out), ("stderr", err)) if stream.cut]
        self._record_limits(started.sandbox)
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

    def _start_sandbox(self, info: BackendInfo, code: str) -> Started:
        for folder in (self.scratch, self.home):
            private_folder(folder)
        (self.scratch / self.name).write_bytes(code.encode())
        files.link_inputs(self.given, self.scratch)
        owned = self.entry.sandbox(info)
        return owned.start(
            owned.workspace_at(self.scratch),
            [Mount(self.home, GUEST_HOME, writable=True), *self.given, *self.shared],
            self.settings.limits,
            own_files=self.entry.folder,
            remember=functools.partial(log.record_sandbox, self.journal, info),
            offline=not self.settings.allow_host,
        )

    def _cancelled(self) -> bool:
        return self.cancellation.signal_number is not None

    @contextlib.contextmanager
    def _gateway(self) -> Iterator["Gateway | None"]:
        if not self.settings.allow_host:
            yield None
            return
        from runner.egress.gateway import Gateway
        from runner.egress.rules import HostRule, Policy
        from runner.egress.upstream import Routes

        policy = Policy([HostRule.parse(host) for host in self.settings.allow_host])
        with Gateway(policy, routes=Routes.from_environment()) as gateway:
            yield gateway
        self.execution.blocked_hosts = gateway.blocked_hosts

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
