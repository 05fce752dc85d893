"""The prompt: the contract, what the agent cannot see, and then the task."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.agents.protocol import Agent
from runner.config.services import Service
from runner.config.settings import Settings
from runner.text import storable
from runner.units import format_duration, format_size

_ABOUT_SETUP = (
    "If you change a manifest, the host runs set-up again before its checks, which installs a dependency that you add."
)
_ABOUT_TESTS = [
    "You may add tests. The host also runs the tests, their scripts and their config as they were before your work."
]


@dataclass(frozen=True)
class Briefing:
    run_id: str
    agent: Agent
    settings: Settings
    workspace: str
    folder: str
    """Where in the workspace the agent starts."""
    branch: str | None
    """``None`` where it edits the user's folder in place."""
    file_limit: int
    absent: Sequence[str]
    seconds: float
    instructions: Sequence[str] = ()
    earlier_work: Sequence[str] = ()
    """Its tasks and its summary, for an agent that has not got that conversation."""
    merge: str | None = None
    task: str | None = None
    feedback: str | None = None


def write_prompt(briefing: Briefing) -> str:
    settings = briefing.settings
    root = briefing.workspace
    folder = briefing.folder
    git = (
        "Your edits change the user's folder directly. Its git metadata is read-only, so do not commit."
        if briefing.branch is None
        else f"You are on the branch {briefing.branch}. You may commit. What you leave uncommitted is committed "
        f"for you, apart from ignored files that you have not staged, and any over {format_size(briefing.file_limit)}. "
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
        *([_ABOUT_SETUP] if settings.setup and settings.verify else []),
        *_about_services(settings.services),
        *(f"Note that {note}." for note in briefing.absent),
        f"You are stopped after {format_duration(briefing.seconds)}. {_about_idling(briefing)}",
        f"Never read, print or copy anything under ${briefing.agent.home_variable}.",
    ]
    judging = [
        f"The host checks your result in a fresh sandbox, without ignored files, by: {_listed(settings.verify)}."
        if settings.verify
        else "The host runs no checks, so test your work yourself.",
        *([f"The run fails if you change any of: {_listed(settings.protect)}."] if settings.protect else []),
        *(_ABOUT_TESTS if settings.verify and settings.proof else []),
        'If a test contradicts the task, answer "blocked", and name the test. Do not skip or special-case it, '
        "and change it only if the task asks for the behaviour that it tests to change.",
        briefing.agent.handoff_instruction(briefing.run_id),
        '"title" and "summary" become the commit message and the pull request. They describe the whole work so far, '
        "with that of earlier tasks and attempts, and not only your last step.",
        'If the task only asks for a review or an answer, change no file, give all of it in "summary", '
        'and leave "title" empty.',
        '"status" is "done" only if the task is done. If not, use "blocked" or "failed", and say why in "open_items".',
        f'"changed_files" lists each file that you added, changed or deleted, relative to {root}, and no ignored file.',
        '"evidence" holds only plain paths of files in the workspace, with no line numbers. It may be empty.',
        '"checks" holds only commands that you ran, exactly as you ran them.',
        "The host compares all of this with what happened. A false claim fails the run.",
    ]
    sections = {
        "Surroundings": _bullets(surroundings),
        "How your work is judged": _bullets(judging),
        "The user's standing instructions": "\n\n".join(briefing.instructions),
        "Earlier work, which is in the workspace": "\n\n".join(briefing.earlier_work),
        "The merge": briefing.merge,
        "Task": briefing.task,
        "What to mend": briefing.feedback,
    }
    return storable(
        "You are working unattended in a disposable sandbox. Nobody can answer a question or approve a command.\n\n"
        + "\n".join(f"# {title}\n{text}\n" for title, text in sections.items() if text)
    )


def _about_services(services: Sequence[Service]) -> list[str]:
    lines = [
        f"The service {service.name + ' ' if service.name else ''}`{service.command}` is running"
        + (f", and these variables are set for it: {_listed(list(service.env))}." if service.env else ".")
        for service in services
    ]
    apart = (
        "Reach services by TCP on localhost. Each has its own sandbox, with your files as they were at the start, "
        "so you cannot restart one. The checks get fresh ones, without anything that you stored in these."
    )
    return [*lines, apart] if lines else []


def _about_idling(briefing: Briefing) -> str:
    idle = format_duration(briefing.settings.idle_timeout)
    if briefing.agent.traits.prints_plain_text:
        return f"You are also stopped if you print nothing and call no model for {idle}."
    return (
        f"You are also stopped if you do nothing for {idle}. What a running command prints does not count, "
        "so check on a long command or a sub-agent more often than that."
    )


def _listed(items: Sequence[str]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
