"""Claude Code's command line and environment in the guest, and the settings that cannot go with them."""

import json
import re
from pathlib import Path

from runner.agents.claude.credentials import KEY_VARIABLE, URL_VARIABLE, WHY_NO_SUBSCRIPTION
from runner.agents.handoff import schema_for
from runner.agents.protocol import Invocation, TurnRequest
from runner.config.settings import Settings
from runner.errors import UsageError
from runner.sandbox.protocol import GUEST_HOME, GUEST_SUPPORT

PROGRAM = f"{GUEST_SUPPORT}/claude/claude"
HOME = f"{GUEST_SUPPORT}/claude-home"
HOME_VARIABLE = "CLAUDE_CONFIG_DIR"
EFFORTS = ("low", "medium", "high", "xhigh", "max")

# The others run on Anthropic's servers, call its hosts, or start work that outlasts the turn.
_TOOLS = "Bash,Read,Edit,Write,Skill"
# `--bare` and `--safe-mode` are not enough: with either, the `env` of the project's settings still applies.
_IGNORE_PROJECT = ("--setting-sources", "user", "--strict-mcp-config")
_ALWAYS = {
    "IS_SANDBOX": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    # Otherwise one refused request hands the rest of the work to an older model.
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
}
# About half a minute in all. Its own default takes minutes to report a wrong URL.
_RETRIES = 6
_LOGIN_VARIABLES = re.compile(
    rf"{KEY_VARIABLE}|{URL_VARIABLE}|{HOME_VARIABLE}|ANTHROPIC_AUTH_TOKEN|CLAUDE_CODE_(OAUTH_\w+|USE_(BEDROCK|VERTEX|FOUNDRY))"
)
# It is built on Bun, which takes options from variables.
_STEERING_VARIABLES = re.compile(r"(ANTHROPIC|CLAUDE|BUN)_\w+")
# Skills are mounted where Codex looks. Only those that were named are linked: set-up could have left others there.
_LINK_SKILLS = f"""
mkdir -p {HOME}/skills || exit
while [ "$1" != {PROGRAM} ]; do ln -sfn "{GUEST_HOME}/.agents/skills/$1" "{HOME}/skills/$1" || exit; shift; done
exec "$@"
"""


def invocation(request: TurnRequest) -> Invocation:
    """The prompt follows on standard input. It starts with the runner's own words, and so is never a slash command."""
    settings = request.settings
    pinned = _ALWAYS | _base_url(request)
    argv = [PROGRAM, "--print", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions"]
    argv += ["--tools", _TOOLS, "--json-schema", json.dumps(schema_for(request.run_id))]
    # The `env` of a project's settings outranks the real environment, and only these settings outrank that.
    argv += ["--settings", json.dumps({"env": pinned})]
    if not request.trusted:
        argv += _IGNORE_PROJECT
    options = {"model": settings.model, "effort": settings.effort, "resume": request.conversation_id}
    argv += [f"--{name}={value}" for name, value in options.items() if value]
    if skills := [Path(skill).name for skill in settings.skill]:
        argv = ["/bin/sh", "-c", _LINK_SKILLS, "claude", *skills, *argv]
    # It does not start without a key, even for a model that needs none.
    key = {KEY_VARIABLE: request.endpoint.broker_key or "no-key-needed"}
    return Invocation(argv, _unless_given(settings) | pinned | key)


def refuse_unfit(settings: Settings) -> None:
    if settings.effort and settings.effort not in EFFORTS:
        message = f"Claude Code has no effort {settings.effort!r}"
        raise UsageError("bad_option", message, f"give one of {', '.join(EFFORTS)}")
    if name := next(filter(_LOGIN_VARIABLES.fullmatch, _passed_variables(settings)), None):
        cause = WHY_NO_SUBSCRIPTION if "OAUTH" in name else "the runner decides how Claude Code reaches its model"
        fix = f"leave it out; the broker adds your {KEY_VARIABLE} outside the sandbox, and --model-url says where"
        raise UsageError("bad_variable", f"--env {name}: {cause}", fix)
    # Services need no trust, and their variables reach the agent.
    of_services = (name for service in settings.services for name in service.env)
    if name := next(filter(_STEERING_VARIABLES.fullmatch, of_services), None):
        message = f"a service sets {name}, which would also steer Claude Code"
        raise UsageError("bad_variable", message, "set it in the commands that need it, or choose another agent")


def _base_url(request: TurnRequest) -> dict[str, str]:
    endpoint = request.endpoint
    if not endpoint.url:
        return {}
    return {URL_VARIABLE: endpoint.url.removesuffix("/v1") if endpoint.broker_key else endpoint.url}


def _unless_given(settings: Settings) -> dict[str, str]:
    # By itself it ends a command after two minutes, or ten at most. It prints all the while, so it is never idle.
    defaults = {
        "BASH_DEFAULT_TIMEOUT_MS": min(settings.idle_timeout, settings.timeout) * 1000,
        "BASH_MAX_TIMEOUT_MS": settings.timeout * 1000,
        "CLAUDE_CODE_MAX_RETRIES": _RETRIES,
    }
    given = _passed_variables(settings)
    return {name: str(min(round(value), 2**31 - 1)) for name, value in defaults.items() if name not in given}


def _passed_variables(settings: Settings) -> list[str]:
    return [entry.partition("=")[0] for entry in settings.env]
