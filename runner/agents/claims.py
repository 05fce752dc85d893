"""The judge of a handoff's claims. The verdict and the report both ask it, and it looks at nothing itself."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from runner.agents.events import CommandRun
from runner.models import FlaggedFile, Handoff

_LINE_NUMBERS = re.compile(r"(:\d+([:-]\d+)?|#L\d+(-L?\d+)?)$")
_WRITES_OR_REMOVES = r"(\b(rm|mv|cp|tee|touch|unlink|remove)\b|>)[^;&|>\n]{0,300}"
_AROUND_A_COMMAND = re.compile(r"^cd \S+ && |( [\d&]?>++ ?[^\s>]++){1,3}$")


@dataclass(frozen=True)
class Observed:
    """What the host saw of the agent's work. Paths are relative to the workspace's root."""

    changed: Collection[str]
    """Every path that the agent may call changed."""
    own_changes: Collection[str]
    """Those of this run, which it is expected to list."""
    unsaved: Collection[str] = ()
    """Files and folders that did change, though the result could not take them."""
    runs: Sequence[CommandRun] = ()
    edited: Collection[str] = ()
    """What the agent's tool for edits has named."""
    is_file: Callable[[str], bool] = lambda path: True
    is_folder: Callable[[str], bool] = lambda path: False
    has_changes_since: Callable[[float], bool] = lambda moment: True
    workspace: str = "/"
    """The root, as the agent saw it."""
    subfolder: str = "."
    """Where the agent started."""


@dataclass(frozen=True)
class Judgement:
    unchanged_files: list[str] = field(default_factory=list)
    """Listed as changed, but not changed."""
    missing_evidence: list[str] = field(default_factory=list)
    unlisted_files: list[str] = field(default_factory=list)
    unseen_checks: list[str] = field(default_factory=list)
    """Commands that the agent's log never shows."""
    failed_checks: list[str] = field(default_factory=list)
    """Claimed to pass, though their last run failed and nothing changed after it."""
    slips: list[str] = field(default_factory=list)
    """Paths that are off in form only: with a line number, a folder, or a file that was made and removed."""


def judge(handoff: Handoff, observed: Observed) -> Judgement:
    judgement = Judgement()
    listed: set[str] = set()
    for claim in handoff.changed_files:
        listed.update(_judge_change(claim, observed, judgement))
    for claim in handoff.evidence:
        _judge_evidence(claim, observed, judgement)
    for check in handoff.checks:
        if not any(_spaced(check.command) in _spaced(run.command) for run in observed.runs):
            judgement.unseen_checks.append(check.command)
        elif check.exit_code == 0 and _stands_failed(check.command, observed):
            judgement.failed_checks.append(check.command)
    judgement.unlisted_files.extend(sorted(set(observed.own_changes) - listed))
    return judgement


def unsaved_paths(flagged: Sequence[FlaggedFile]) -> list[str]:
    return [flag.path for flag in flagged if flag.kind in ("not_saved", "submodule")]


def is_same_command(claimed: str, command: str) -> bool:
    return claimed.split() == command.split()


def _judge_change(claim: str, observed: Observed, judgement: Judgement) -> list[str]:
    """The changed paths that it stands for."""
    meanings = _meanings(claim, observed)
    if meant := next((path for path in meanings if path in observed.changed), None):
        return [meant]
    if any(f"{path}/".startswith(tuple(f"{unsaved}/" for unsaved in observed.unsaved)) for path in meanings):
        return []
    loosely = _meanings(_LINE_NUMBERS.sub("", claim), observed)
    covered = [path for path in observed.changed if f"{path}/".startswith(tuple(f"{top}/" for top in loosely))]
    is_slip = covered or _was_scratch_file(meanings, observed)
    (judgement.slips if is_slip else judgement.unchanged_files).append(claim)
    return covered


def _judge_evidence(claim: str, observed: Observed, judgement: Judgement) -> None:
    def is_a(kind: Callable[[str], bool], spelling: str) -> bool:
        return any(path != ".git" and kind(path) for path in _meanings(spelling, observed))

    if not is_a(observed.is_file, claim):
        is_slip = is_a(observed.is_file, _LINE_NUMBERS.sub("", claim)) or (claim and is_a(observed.is_folder, claim))
        (judgement.slips if is_slip else judgement.missing_evidence).append(claim)


def _was_scratch_file(meanings: list[str], observed: Observed) -> bool:
    if any(map(observed.is_file, meanings)) or any(map(observed.is_folder, meanings)):
        return False
    name = posixpath.basename(meanings[0])
    made_or_removed = re.compile(rf"{_WRITES_OR_REMOVES}(?<![\w.-]){re.escape(name)}(?![\w.-])")
    was_edited = name in map(posixpath.basename, observed.edited)
    return was_edited or any(made_or_removed.search(run.command) for run in observed.runs)


def _stands_failed(claimed: str, observed: Observed) -> bool:
    words = r"\s+".join(map(re.escape, claimed.split()))
    with_no_more_arguments = re.compile(rf"(?<![\w./-]){words}[ \t]*($|[\n;&|)'\"]|\d?>)")
    last = next((run for run in reversed(observed.runs) if with_no_more_arguments.search(run.command)), None)
    if not last:
        return False
    # The exit code of a longer command says nothing of its parts.
    is_whole = _spaced(claimed) in (_spaced(last.command), _AROUND_A_COMMAND.sub("", _spaced(last.command)))
    if not is_whole or not last.exit_code or last.files_changed_after:
        return False
    if last is observed.runs[-1]:
        return True
    return last.started_at is not None and not observed.has_changes_since(last.started_at)


def _spaced(command: str) -> str:
    return " ".join(command.split())


def _meanings(claim: str, observed: Observed) -> list[str]:
    """A claim can be absolute, or relative to the root or to the folder that the agent started in."""
    if claim.startswith("/"):
        return [posixpath.relpath(claim, observed.workspace)]
    return [posixpath.normpath(posixpath.join(folder, claim)) for folder in (".", observed.subfolder)]
