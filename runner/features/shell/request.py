"""Which code a shell shows, and with whose trust."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.config.settings import DECLARATIONS, Settings, keys_for
from runner.config.validation import validated
from runner.errors import Refusal
from runner.models import RunRecord
from runner.outcomes import State
from runner.preflight.request import Request, SavedFlags
from runner.runs.follow_up import follow_up
from runner.store.home import Home


def on_checkout(
    cwd: Path, flags: dict[str, Any], *, base: str | None, include_dirty: bool, trusted: bool, untrusted: bool
) -> Request:
    task = "Open a shell"
    return _as_shell(Request(task, cwd, flags, base, include_dirty=include_dirty, trusted=trusted, untrusted=untrusted))


def on_run(home: Home, caller: Path, record: RunRecord, flags: dict[str, Any], *, trusted: bool) -> Request:
    """Its result, or else the commit that it started from. What was typed for it holds again."""
    task = f"Open a shell on run {record.id}"
    has_result = record.kind == "task" and record.result_commit
    if has_result or record.state is not State.FINISHED:
        request = follow_up(home, caller, record, task, flags, None, trusted)
    else:
        request = _on_start_of(home, caller, record, task, flags, trusted)
    carried = {key: value for key, value in request.flags.items() if key in keys_for("shell")}
    return _as_shell(replace(request, flags=carried))


def _on_start_of(
    home: Home, caller: Path, record: RunRecord, task: str, flags: dict[str, Any], trusted: bool
) -> Request:
    """For a check, or a run that ended before its agent started, as when its set-up failed."""
    root = Path(str(record.repo))
    if record.workspace != "worktree" or not record.start_commit or not root.is_dir():
        raise Refusal("no_result", f"run {record.id} left no code to open a shell on", "runner shell, with no ID")
    saved = SavedFlags.read(home.run(record.id).evidence)
    checked = validated(Settings, flags, "flag", caller)
    flags = flags | {key: value for key, value in checked.items() if DECLARATIONS[key].is_path}
    is_trusted = record.trusted or trusted
    cwd = root / saved.subfolder
    return Request(
        task,
        cwd if cwd.is_dir() else root,
        saved.again(flags, trusted=is_trusted),
        base=record.start_commit,
        trusted=trusted,
        trusted_config=saved.trusted_config,
        untrusted=not is_trusted,
    )


def _as_shell(request: Request) -> Request:
    return replace(request, kind="shell", becomes_last=False, judges_tests=False)
