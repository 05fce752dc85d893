"""From how a snippet's command ended to its status, and to the limit that it ran into."""

import signal
from pathlib import Path

from runner.guest_tree import GuestTree
from runner.sandbox.protocol import Result
from runner.snippets.files import has_usable_path
from runner.snippets.languages import PROCESSES_MARK
from runner.snippets.result import Execution
from runner.snippets.settings import SnippetSettings
from runner.units import format_duration, format_size


def judge(execution: Execution, result: Result, settings: SnippetSettings, scratch: Path, home: Path) -> None:
    execution.exit_code = result.exit_code
    execution.duration_s = round(result.duration_s, 3)
    hit = _limit_hit(result, settings, scratch, home)
    if not hit and execution.truncated:
        hit = "output"
    execution.limit_hit = hit
    if result.ending == "stopped":
        execution.status = "error"
        execution.reason = "it was cancelled"
    elif result.ending != "exited":
        execution.status = "timeout"
        execution.reason = f"it passed --timeout {format_duration(settings.timeout)}"
    # Passing the disk limit ends a snippet when a poll sees it, so finishing between two polls must not be a success.
    elif result.exit_code == 0 and hit != "disk":
        execution.status = "success"
    elif hit and hit != "output":
        execution.status = "timeout" if hit == "cpu_time" else "error"
        execution.reason = f"it ran into --{hit.replace('_', '-')} {_shown(hit, settings)}"
    else:
        execution.status = "error"
        execution.reason = f"it exited with {result.exit_code}"


def _limit_hit(result: Result, settings: SnippetSettings, scratch: Path, home: Path) -> str | None:
    if result.limit_hit:
        return result.limit_hit
    if GuestTree(home).exists(PROCESSES_MARK):
        return "processes"
    if result.ending in ("guest_deadline", "host_deadline"):
        return "timeout"
    if not result.exit_code:
        return None
    if settings.cpu_time and result.exit_code == 128 + signal.SIGXCPU:
        return "cpu_time"
    if settings.cpu_time and result.exit_code == 128 + signal.SIGKILL and result.duration_s > settings.cpu_time:
        return "cpu_time"  # it ignored the first signal
    # Python and Node ignore the signal and fail to write, which leaves a file of just that size.
    if result.exit_code == 128 + signal.SIGXFSZ or _has_file_of(settings.file_size, scratch, home):
        return "file_size" if settings.file_size != settings.limits.disk else "disk"
    return None


def _has_file_of(size: int, *folders: Path) -> bool:
    entries = (entry for folder in folders for entry in GuestTree(folder, unlock=True).walk(enter=has_usable_path))
    return any(entry.is_file and entry.stat.st_size >= size for entry in entries)


def _shown(limit: str, settings: SnippetSettings) -> str:
    if limit == "cpu_time":
        return format_duration(settings.cpu_time or 0)
    if limit == "processes":
        return str(settings.limits.processes)
    return format_size(settings.file_size if limit == "file_size" else getattr(settings.limits, limit))
