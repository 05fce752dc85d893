"""The prompt: the contract, what the agent cannot see, and then the task."""

from collections.abc import Sequence

from runner.pipeline.context import Run
from runner.text import storable
from runner.units import format_duration, format_size
from runner.workspace.snapshot import FILE_LIMIT


def write_prompt(run: Run, folder: str, feedback: str | None, *, resumed: bool) -> str:
    settings, root = run.settings, run.ledger.guest_workspace
    git = (
        "Your edits change the user's folder directly. Its git metadata is read-only, so do not commit."
        if run.workspace.in_place
        else f"You are on the branch {run.ledger.branch}. You may commit. What you leave uncommitted is committed "
        f"for you, apart from ignored files that you have not staged, and any over {format_size(FILE_LIMIT)}. "
        "There is no remote to push to."
    )
    surroundings = [
        f"The workspace is {root}" + (f", and the user started you in {folder}." if folder != root else "."),
        git,
        "You cannot see the user's home folder, environment, credentials or other projects.",
        f"The network is closed, apart from: {_listed(settings.allow_host)}. Do not try to get around that."
        if settings.allow_host
        else "The network is closed, so you cannot install packages. Do not try to get around that.",
        *([f"You may read, but not change: {_listed(settings.ro)}."] if settings.ro else []),
        *([f"These set-up commands have already run: {_listed(settings.setup)}."] if settings.setup else []),
        *(f"Note that {note}." for note in run.ledger.absent),
        f"You are stopped after {format_duration(run.agent_time_left)}, or after "
        f"{format_duration(settings.idle_timeout)} without output.",
        "Never read, print or copy anything under $CODEX_HOME.",
    ]
    judging = [
        f"The host checks your result in a fresh sandbox, without ignored files, by: {_listed(settings.verify)}."
        if settings.verify
        else "The host runs no checks, so test your work yourself.",
        *([f"The run fails if you change any of: {_listed(settings.protect)}."] if settings.protect else []),
        f'Your last message must be one JSON object in the given schema, with "run_id": "{run.id}".',
        '"status" is "done" only if the task is done. If not, use "blocked" or "failed", and say why in "open_items".',
        f'"changed_files" lists each file that you added, changed or deleted, relative to {root}, and no ignored file.',
        '"evidence" holds only plain paths of files in the workspace, with no line numbers. It may be empty.',
        '"checks" holds only commands that you ran, exactly as you ran them.',
        "The host compares all of this with what happened. A false claim fails the run.",
    ]
    before = run.plan.earlier if not resumed else None
    sections = {
        "Surroundings": _bullets(surroundings),
        "How your work is judged": _bullets(judging),
        "The user's standing instructions": "" if feedback and resumed else "\n\n".join(run.plan.instructions),
        "An earlier task, whose work is in the workspace": before.task if before else "",
        "Task": "" if feedback and resumed else run.plan.task,
        "What to mend": feedback,
    }
    return storable(
        "You are working unattended in a disposable sandbox. Nobody can answer a question.\n\n"
        + "\n".join(f"# {title}\n{text}\n" for title, text in sections.items() if text)
    )


def _listed(items: Sequence[str]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
