"""The task's text, from an argument, a file or standard input."""

from runner.errors import UsageError
from runner.files import decode_as_saved, read_named
from runner.text import storable

# Codex refuses a prompt above 1,048,576 characters, and the contract around the task needs room too.
TASK_LIMIT = 1_000_000
# Four bytes a character at most, so a file that fills this has passed the limit.
MOST_TASK_BYTES = TASK_LIMIT * 4 + 8


def read_task(text: str | None, file: str | None) -> str:
    if text is not None and file is not None:
        raise UsageError("two_tasks", "both a task and --task-file were given", "give one of them")
    if file is None:
        return checked_task(text or "")
    data = read_named(file, MOST_TASK_BYTES, "bad_task_file")
    if len(data) == MOST_TASK_BYTES:
        raise _too_long()
    return checked_task(decode_as_saved(data, "standard input" if file == "-" else file))


def checked_task(text: str) -> str:
    if not text.strip():
        raise UsageError("empty_task", "the task is empty", 'say what to do: runner start "fix the date test"')
    if len(text) > TASK_LIMIT:
        raise _too_long()
    return storable(text.strip())


def _too_long() -> UsageError:
    return UsageError(
        "task_too_long",
        f"the task is longer than {TASK_LIMIT:,} characters",
        "put the bulk in a file, mount it with --ro, and name it in the task",
    )
