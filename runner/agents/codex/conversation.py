"""Carrying a Codex thread from one guest's Codex home to the next."""

import re
import shutil

from runner.guest_tree import GuestTree
from runner.pipeline.context import Run
from runner.units import MIB

THREAD_LOG = "thread.jsonl"
_LIMIT = 64 * MIB


def is_thread_id(text: str | None) -> bool:
    """The id comes from the guest, and goes into a file name and a command line."""
    return bool(text and re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text))


def keep(run: Run, thread_id: str | None) -> None:
    home = GuestTree(run.paths.codex_home, unlock=True)
    for entry in home.walk("sessions") if is_thread_id(thread_id) else ():
        if entry.is_file and entry.name.endswith(f"-{thread_id}.jsonl") and entry.stat.st_size <= _LIMIT:
            with home.open(entry.path) as source, run.log(THREAD_LOG).open("wb") as target:
                shutil.copyfileobj(source, target)


def hand_in(run: Run) -> str | None:
    """The id of the thread that Codex can now resume, if there is one."""
    if run.record.attempts:
        thread_id, file = run.record.attempts[-1].thread_id, run.log(THREAD_LOG)
    elif earlier := run.plan.earlier:
        thread_id, file = earlier.thread_id, run.paths.home.run(earlier.id).evidence / THREAD_LOG
    else:
        return None
    if not is_thread_id(thread_id) or not (content := GuestTree(file.parent).read(file.name, _LIMIT)):
        run.warn("the earlier Codex thread was not kept, so a new one starts from its files and its task")
        return None
    # Codex finds a thread by the id in its file's name, whatever the date.
    name = f"sessions/2000/01/01/rollout-2000-01-01T00-00-00-{thread_id}.jsonl"
    GuestTree(run.paths.codex_home).write(name, run.secrets.login_only().redact(content))
    return thread_id
