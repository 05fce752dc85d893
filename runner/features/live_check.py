"""`doctor --live`: one small run with the user's real login, and a summary of it that can be shared."""

import platform
import re
import secrets
from pathlib import Path
from typing import Any

from runner.api import Runner
from runner.config.settings import Settings
from runner.egress.rules import HostRule
from runner.models import RunRecord
from runner.preflight.plan import Plan
from runner.preflight.request import Request
from runner.progress import Listener

# What decides the way from here to the model. Every other setting is about a project, and gets its default.
_KEPT = (
    *("model", "model_url", "auth", "max_requests", "backend_auth", "lock_wait", "codex_config"),
    *("backend", "image", "posture", "codex", "codex_version"),
    *("agent", "agent_command", "agent_api", "claude", "claude_version"),
    *("policy", "seccomp", "require", "region", "memory", "cpus", "disk"),
)
_CHEAP = {"effort": "low", "timeout": "5m", "proof": False}
_FILE = "live.txt"
# The server names the organisation or the project when it refuses a model, or at a rate limit.
_ACCOUNT_NAMES = re.compile(r"\b(org-|proj_|user-)[A-Za-z0-9]{12,}|[\w.+-]+@[\w.-]+\.[a-z]{2,}")


def check_live(runner: Runner, settings: Settings, listener: Listener | None) -> tuple[RunRecord, dict[str, Any]]:
    """The run and its summary. It uses the user's state folder, so that it takes the account's lock like any run."""
    word = secrets.token_hex(4)
    task = f"Run the shell command `echo {word} > {_FILE}`. Do nothing else, and then hand off."
    flags = Settings().model_dump() | settings.model_dump(include=set(_KEPT)) | _CHEAP
    flags["verify"] = [f"grep -qx {word} {_FILE}"]
    request = Request(task, runner.repo, flags, scratch=True, trusted=True, becomes_last=False, judges_tests=False)
    plan = runner.plan(request)
    plan = plan.model_copy(update={"settings": plan.settings.model_copy(update={"notify": None})})
    login = _describe_login(plan)
    record = runner.execute(plan, listener)
    if not record.exit_code:
        runner.clean(record.id)
    return record, _summary(plan, record, login)


def _summary(plan: Plan, record: RunRecord, login: str) -> dict[str, Any]:
    """It names no account and no home folder. The record's free text is redacted already."""
    settings = plan.settings
    probe = record.network.probe
    return {
        "outcome": record.outcome,
        "reason": shareable(record.reason or ""),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "versions": {**record.versions, "python": platform.python_version()},
        "backend": plan.backend.backend,
        "posture": record.posture,
        "auth": record.auth.mode,
        "login": login,
        "model": record.model or "the default",
        "model_host": str(HostRule.for_url(settings.model_url)) if settings.model_url else "the default",
        "probe": "not reached" if probe is None else "passed" if probe.passed else "failed",
        "blocked": record.network.blocked,
        "commands": sum(attempt.commands for attempt in record.attempts),
        "tokens": {"input": record.usage.input_tokens, "output": record.usage.output_tokens},
        "seconds": record.timings.get("total"),
        "warnings": list(map(shareable, record.warnings)),
    }


def _describe_login(plan: Plan) -> str:
    if not plan.account:
        return "none"
    login = plan.load_agent().credentials.read(plan.login_file)
    return f"{login.label}, plan {login.plan}" if login.plan else login.label


def shareable(text: str) -> str:
    for home in (Path.home().resolve(), Path.home()):
        text = text.replace(f"{home}/", "~/")
    return _ACCOUNT_NAMES.sub("[ACCOUNT]", text)
