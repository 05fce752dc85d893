"""The message of a commit that holds a run's work."""

from runner.text import printable, subject_of

TRAILER = "Sandboxed-Run"
_PART_LIMIT = 4000


def commit_message(title: str, summary: str, first_task: str) -> str:
    """With no trailer. The task is left out where the subject has all of it."""
    subject = subject_of(title)
    task = first_task.strip()
    parts = [subject, summary, "" if task == subject else f"Task: {task}"]
    return "\n\n".join(printable(part[:_PART_LIMIT]).strip() for part in parts if part)


def with_trailer(message: str, run_id: str) -> str:
    return f"{message}\n\n{TRAILER}: {run_id}\n"
