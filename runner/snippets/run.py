"""`runner.execute`: log, scan, run in a fresh sandbox, collect, tear down."""

import contextlib
import functools
import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Unpack

from runner.errors import UsageError
from runner.preflight import grants
from runner.process import Cancellation
from runner.snippets import files, languages, log
from runner.snippets.job import Job
from runner.snippets.result import Execution
from runner.snippets.scan import scan
from runner.snippets.settings import Options, SnippetSettings, resolve
from runner.store.home import Home
from runner.store.journal import Journal
from runner.text import some_of
from runner.units import MIB, format_size

CODE_LIMIT = MIB
TASK_ID_LIMIT = 256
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
    settings = resolve(options, home)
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
    job = Job(entry, journal, execution, settings, chosen, name, given, shared, cancellation or Cancellation())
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
    if task_id is not None and not (isinstance(task_id, str) and 0 < len(task_id) <= TASK_ID_LIMIT):
        raise UsageError("bad_option", f"--task-id is not 1 to {TASK_ID_LIMIT} characters of text", "correct it")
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
