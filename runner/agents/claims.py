"""The judge of a handoff's claims. The verdict and the report both ask it, and it looks at nothing itself."""

import posixpath
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from runner.models import FlaggedFile, Handoff


@dataclass(frozen=True)
class Observed:
    """What the host saw of the agent's work. Paths are relative to the workspace's root."""

    changed: Collection[str]
    """Every path that the agent may call changed."""
    own_changes: Collection[str]
    """Those of this run, which it is expected to list."""
    unsaved: Collection[str] = ()
    """Files and folders that did change, though the result could not take them."""
    commands: Sequence[str] = ()
    is_file: Callable[[str], bool] = lambda path: True
    workspace: str = "/"
    """The root, as the agent saw it."""
    subfolder: str = "."
    """Where the agent started."""


@dataclass(frozen=True)
class Judgement:
    unchanged_files: list[str]
    """Listed as changed, but not changed."""
    missing_evidence: list[str]
    unlisted_files: list[str]
    unseen_checks: list[str]
    """Commands that the agent's log never shows."""


def judge(handoff: Handoff, observed: Observed) -> Judgement:
    unsaved = tuple(f"{path}/" for path in observed.unsaved)
    listed = set()
    unchanged = []
    for claim in handoff.changed_files:
        meanings = _meanings(claim, observed)
        if meant := next((path for path in meanings if path in observed.changed), None):
            listed.add(meant)
        elif not any(f"{path}/".startswith(unsaved) for path in meanings):
            unchanged.append(claim)
    return Judgement(
        unchanged_files=unchanged,
        missing_evidence=[claim for claim in handoff.evidence if not _is_evidence(claim, observed)],
        unlisted_files=sorted(set(observed.own_changes) - listed),
        unseen_checks=[check.command for check in handoff.checks if not _was_run(check.command, observed.commands)],
    )


def unsaved_paths(flagged: Sequence[FlaggedFile]) -> list[str]:
    return [flag.path for flag in flagged if flag.kind in ("not_saved", "submodule")]


def is_same_command(claimed: str, command: str) -> bool:
    return claimed.split() == command.split()


def _was_run(claimed: str, commands: Sequence[str]) -> bool:
    """Also as a part of a longer command."""
    words = " ".join(claimed.split())
    return any(words in " ".join(command.split()) for command in commands)


def _is_evidence(claim: str, observed: Observed) -> bool:
    return any(path != ".git" and observed.is_file(path) for path in _meanings(claim, observed))


def _meanings(claim: str, observed: Observed) -> list[str]:
    """A claim can be absolute, or relative to the root or to the folder that the agent started in."""
    if claim.startswith("/"):
        return [posixpath.relpath(claim, observed.workspace)]
    return [posixpath.normpath(posixpath.join(folder, claim)) for folder in (".", observed.subfolder)]
