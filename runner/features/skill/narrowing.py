"""What a delegating agent may choose, or take over from an earlier run. None of it goes beyond the settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.api import Runner
from runner.config.declaration import Trust
from runner.config.layers import default_memory
from runner.config.settings import Settings, flag_for, keys_with
from runner.errors import Refusal, UsageError
from runner.models import RunRecord
from runner.preflight.request import ParentRun, SavedFlags
from runner.runs.follow_up import follow_up
from runner.store.places import is_same_place
from runner.text import some_of
from runner.workspace.user_repo.repository import Repository

_CHOOSABLE_AUTH = ("lease", "broker")
_AUTH_FROM_LEAST = ("none", "broker", "lease", "copy")
"""By how much of the login the guest holds."""
_LIMITS = (*keys_with(Trust.LOWER_ONLY), "max_requests", "lock_wait")


@dataclass(frozen=True)
class Inherited:
    run: ParentRun
    agent: str
    subfolder: str
    flags: dict[str, Any]
    checks: list[str]
    """They count as the delegating agent's, whoever gave them: no record says who wrote runner.toml back then."""


def chosen_auth(wanted: str, allowed: str) -> str:
    if wanted not in _CHOOSABLE_AUTH:
        raise UsageError(
            "bad_option", f"--auth {wanted!r} cannot be delegated", "give lease or broker, or leave it out"
        )
    if _gives_more(wanted, than=allowed):
        message = f"--auth {wanted} gives the guest more of the login than {allowed}, which is in force"
        raise Refusal("wider_auth", message, "leave it out: such runs work side by side already")
    return wanted


def inherit(runner: Runner, record: RunRecord, repository: Repository, settings: Settings) -> Inherited:
    """``settings`` are those that a first run would get."""
    _refuse_other_kinds(record, repository)
    saved = SavedFlags.read(runner.home.run(record.id).evidence)
    kept = {key: value for key, value in saved.flags.items() if _is_no_wider(key, value, settings)}
    # A limit or a login mode that is dropped only gets tighter. Any other flag may be what guards the run, as
    # `--backend sbx` or `--hidden-tests` does, or may have shown the conversation what it must not be asked about.
    unsafe = [flag_for(key) for key in saved.flags if key not in (*kept, *_LIMITS, "auth")]
    if typed := [*(["--trusted"] if saved.trusted_config else []), *unsafe]:
        raise _users_own(record, f"was given {some_of(typed, 20)}, which the user allowed for that run alone")
    if record.agent != settings.agent:
        raise _users_own(record, f"had the agent {record.agent}, but the settings now choose {settings.agent}")
    if {record.setup_folder, record.verify_folder} != {"."}:
        raise _users_own(record, "was given commands in a subfolder, but a delegated run's commands run at the root")
    request = follow_up(runner.home, runner.repo, record, "", {}, None, False)
    assert request.parent
    checks = kept.pop("verify", [])
    return Inherited(request.parent, record.agent, saved.subfolder, kept, saved.delegated_checks or checks)


def _refuse_other_kinds(record: RunRecord, repository: Repository) -> None:
    if record.kind != "task":
        raise Refusal("no_result", f"run {record.id} had no agent, so there is no work to go on from")
    if record.workspace != "worktree":
        raise _users_own(record, "had no worktree, since it was given --workspace or --scratch")
    if not is_same_place(Path(str(record.git_dir)), repository.common_dir):
        raise Refusal("other_repository", f"run {record.id} belongs to another repository", "name a run of this one")
    if not record.trusted:
        raise _users_own(record, "worked on untrusted code")


def _users_own(record: RunRecord, cause: str) -> Refusal:
    return Refusal("users_run", f"run {record.id} {cause}", f"ask the user to approve: runner continue {record.id}")


def _is_no_wider(key: str, value: Any, settings: Settings) -> bool:
    if key == "auth":
        return not _gives_more(value, than=settings.auth)
    if key in _LIMITS:
        limit = settings.memory or default_memory() if key == "memory" else getattr(settings, key)
        return limit is None or bool(value <= limit)
    return key in keys_with(Trust.HARMLESS) or (key != "env" and value == getattr(settings, key, None))


def _gives_more(mode: str, *, than: str) -> bool:
    return _AUTH_FROM_LEAST.index(mode) > _AUTH_FROM_LEAST.index(than)
