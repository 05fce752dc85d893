"""Which agent a run gets, and which settings go with it."""

import json
import os
from pathlib import Path

import pytest

from runner.agents import registry
from runner.config.layers import Layers
from runner.errors import Refusal, UsageError
from runner.features.batch.progress import Options as BatchOptions
from runner.preflight import grants
from runner.preflight.effective_settings import TrustLevel, effective_settings
from runner.preflight.login import find_login
from runner.preflight.request import Request, SavedFlags
from runner.store.home import Home

KEY = "sk-ant-api03-made-up-0123456789"
FOR_CODEX = """
model = "gpt"
effort = "minimal"
model_url = "https://openai.example.com/v1"
auth = "lease"
posture = "workspace-write"
web_search = true
"""


@pytest.fixture
def choose(tmp_path):
    def choose(flags=None, user="", repository="", level=TrustLevel.FULL, **request):
        (tmp_path / "config.toml").write_text(user)
        (tmp_path / "runner.toml").write_text(repository)
        layers = Layers.read(tmp_path, flags or {}, tmp_path, tmp_path / "config.toml")
        settings, choose.warnings = effective_settings(Request("task", tmp_path, **request), layers, level, [])
        return settings

    return choose


def way_of(settings):
    return settings.agent, settings.model, settings.effort, settings.model_url, settings.auth


@pytest.mark.promise(3)
def test_what_was_configured_for_codex_reaches_no_other_agent(choose, monkeypatch):
    monkeypatch.setenv("RUNNER_MODEL_URL", "https://variable.example.com/v1")
    (Path.home() / ".codex").mkdir()
    (Path.home() / ".codex/config.toml").write_text('model = "from-codex"')
    claude = choose({"agent": "claude"}, user=FOR_CODEX, repository=FOR_CODEX)
    assert way_of(claude) == ("claude", None, None, None, "broker")
    assert (claude.posture, claude.web_search, choose.warnings) == ("outer", False, [])
    assert way_of(choose({"agent_command": "true"}, user=FOR_CODEX)) == ("command", None, None, None, "none")
    assert way_of(choose(user=FOR_CODEX)) == ("codex", "gpt", "minimal", "https://variable.example.com/v1", "lease")

    assert way_of(choose(user=f'agent = "claude"\n{FOR_CODEX}')) == ("claude", None, None, None, "broker")


def test_a_key_of_codex_beside_another_agent_draws_a_warning(choose):
    def warned(config, flags=None):
        choose(flags, user=config)
        return [warning.split()[2] for warning in choose.warnings if "is for Codex alone" in warning]

    (Path.home() / ".claude").mkdir()
    (Path.home() / ".claude/settings.json").write_text('{"model": "opus"}')
    beside = 'agent = "claude"\nmodel = "sonnet"\n'
    assert warned(beside) == ["model"]
    assert choose.warnings[0].endswith("set it in [agents.claude], or as RUNNER_CLAUDE_MODEL")
    assert warned(beside, {"model": "typed"}) == warned(f'{beside}[agents.claude]\nmodel = "own"') == []
    assert warned('agent = "claude"\nauth = "none"') == warned('agent_command = "true"\nauth = "broker"') == ["auth"]
    assert warned('agent = "claude"\nauth = "lease"') == warned('agent = "claude"\nauth = "broker"') == []


def test_each_agent_has_a_table_and_variables_of_its_own(choose, monkeypatch):
    user = '[agents.claude]\nmodel = "user"\neffort = "low"\nmodel-url = "https://claude.example.com/"'
    repository = '[agents.claude]\nmodel = "project"\n[agents.codex]\nmodel = "gpt"'
    flags = {"agent": "claude"}
    assert way_of(choose(flags, user, repository)) == (
        "claude",
        "project",
        "low",
        "https://claude.example.com",
        "broker",
    )
    monkeypatch.setenv("RUNNER_CLAUDE_MODEL", "variable")
    assert choose(flags, user, repository).model == "variable"
    assert choose(flags | {"model": "typed"}, user, repository).model == "typed"
    assert way_of(choose({}, user, repository)) == ("codex", "gpt", None, None, "copy")
    monkeypatch.setenv("RUNNER_CLAUDE_MODEL_URL", "nowhere")
    with pytest.raises(UsageError, match="RUNNER_CLAUDE_MODEL_URL: 'nowhere' is not a base URL"):
        choose()


@pytest.mark.promise(3)
def test_an_untrusted_file_chooses_no_agent_and_no_endpoint(choose):
    for line in ('agent = "claude"', 'agent_command = "true"'):
        assert choose({"auth": "none"}, repository=line, level=TrustLevel.NONE).agent == "codex"
        assert choose({"auth": "none"}, repository=line).agent != "codex"
    table = '[agents.claude]\nmodel = "harmless"\n'
    assert choose({"agent": "claude"}, repository=table, level=TrustLevel.NONE).model == "harmless"
    table += 'model_url = "https://example.com"'
    assert choose({"agent": "claude"}, repository=table, level=TrustLevel.NONE).model_url is None
    assert "need trust, and are ignored: agents" in choose.warnings[0]


def test_a_follow_up_keeps_its_agent_and_another_one_gets_none_of_its_way(choose):
    assert choose(user='agent = "claude"', agent="codex").agent == "codex"
    assert choose({"agent": "claude"}, agent="codex").agent == "claude"
    typed = {"model": "gpt", "model_url": "https://example.com", "auth": "lease", "web_search": True, "timeout": 60}
    as_released = SavedFlags.model_validate({"flags": typed})
    assert as_released.again({"agent": "codex"}, trusted=True) == typed | {"agent": "codex"}
    assert as_released.again({"agent": "claude"}, trusted=True) == {"agent": "claude", "timeout": 60}
    of_claude = SavedFlags(flags={"agent": "claude", "claude_version": "2.1.358", "model": "opus"}, agent="claude")
    assert of_claude.again({"agent_command": "true"}, trusted=True) == {"agent_command": "true"}


@pytest.mark.parametrize(
    ("earlier", "newer"),
    [
        ({"codex": "/opt/codex"}, {"codex_version": "0.169.0"}),
        ({"codex_version": "0.169.0"}, {"codex": "/opt/codex"}),
        ({"claude": "/opt/claude"}, {"claude_version": "2.1.358"}),
        ({"strict": True}, {"allow_test_changes": True}),
        ({"allow_test_changes": True}, {"strict": True}),
        ({"hidden_tests": "/opt/hidden"}, {"proof": False}),
    ],
)
def test_a_follow_ups_flag_replaces_the_earlier_one_that_it_could_not_stand_beside(earlier, newer):
    saved = SavedFlags(flags=earlier | {"timeout": 60})
    assert saved.again({}, trusted=True) == saved.flags
    assert saved.again(newer, trusted=True) == newer | {"timeout": 60}


def test_a_resumed_batch_keeps_an_agents_way_to_its_model_for_that_agent_alone():
    typed = {"agent": "claude", "model": "opus", "model_url": "https://example.com", "max_requests": 5, "timeout": 60}
    earlier = BatchOptions(flags=typed)
    assert BatchOptions(flags={"agent": "claude"}).over(earlier).flags == typed
    assert BatchOptions(flags={"agent": "codex"}).over(earlier).flags == {"agent": "codex", "timeout": 60}
    with pytest.raises(Refusal, match="another agent's"):
        BatchOptions(flags={"agent": "codex"}).over(BatchOptions(flags={"model_url": "https://example.com"}))


def test_a_configured_limit_on_requests_holds_wherever_there_is_a_broker(choose):
    user = 'agent = "claude"\nmax_requests = 5'
    assert choose(user=user).max_requests == 5
    assert choose({"agent": "codex"}, user).max_requests is None


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"auth": "copy"}, "has no --auth copy: Anthropic's terms"),
        ({"posture": "workspace-write"}, "--posture is only for --agent codex"),
        ({"agent_command": "true"}, "--agent-command is only for --agent command"),
        ({"agent": "codex", "claude_version": "2.1.358"}, "--claude-version is only for --agent claude"),
        ({"agent": "command"}, "the agent is a command, but none is given"),
        ({"effort": "minimal"}, "has no effort 'minimal'"),
        ({"env": ["ANTHROPIC_API_KEY"]}, "--env ANTHROPIC_API_KEY: the runner decides"),
        ({"env": ["CLAUDE_CODE_OAUTH_TOKEN=made-up"]}, "relay a Claude subscription's login"),
        ({"services": [{"command": "db", "env": {"ANTHROPIC_MODEL": "other"}}]}, "a service sets ANTHROPIC_MODEL"),
        ('[agents.gemini]\nmodel = "x"', "'gemini' is not an agent"),
        ('[agents.claude]\nverify = "make"', r"\[agents.claude\] has no key 'verify'"),
        ('[agents.claude]\nauth = "all"', "agents.claude.auth in .*config.toml"),
        ('agents = "claude"', "not a table for each agent"),
    ],
)
def test_what_does_not_fit_is_refused(choose, given, complaint):
    with pytest.raises(UsageError, match=complaint):
        choose(user=given) if isinstance(given, str) else choose({"agent": "claude"} | given)


def test_a_skill_is_the_agents_own_and_single_files_can_still_be_shared(tmp_path):
    own = {"codex": Path.home() / ".agents/skills/tidy", "claude": Path.home() / ".claude/skills/tidy"}
    for folder in own.values():
        folder.mkdir(parents=True)
        (folder / "SKILL.md").touch()
    home = Home(tmp_path / "state")
    assert {agent: grants.skill_mount("tidy", agent, home).source for agent in own} == own
    notes = Path.home() / ".claude/CLAUDE.md"
    notes.write_text("Be brief.")
    assert grants.instructions(str(notes), home) == "Be brief."
    assert grants.read_only_mount(str(notes), home).source == notes


def test_codex_may_still_be_passed_anthropics_variables(choose):
    assert choose({"env": ["ANTHROPIC_API_KEY=made-up"]}).env == ["ANTHROPIC_API_KEY=made-up"]
    assert grants.variable("ANTHROPIC_API_KEY=made-up").value == "made-up"


@pytest.mark.promise(2, 3)
def test_only_an_api_key_is_taken_and_only_to_where_the_user_expects(choose, tmp_path, monkeypatch):
    def preflight(flags=None, given=(), included=()):
        settings = choose({"agent": "claude"} | (flags or {}))
        credentials = registry.load("claude").credentials
        return find_login(credentials, settings, given, Home(tmp_path), starts_agent=True, included=included)

    def refusal(**arguments):
        with pytest.raises(Refusal) as refused:
            preflight(**arguments)
        assert KEY not in f"{refused.value.message} {refused.value.fix}"
        return refused.value.message

    folder = Path.home() / ".claude"
    folder.mkdir()
    (folder / ".credentials.json").write_text('{"claudeAiOauth": {"accessToken": "sk-ant-oat01-made-up"}}')
    assert refusal() == "ANTHROPIC_API_KEY is not set"
    with pytest.raises(Refusal, match="is your Claude Code folder"):
        grants.read_only_mount(os.fspath(folder), Home(tmp_path))
    for value, cause in (("sk-ant-oat01-made-up", "a Claude subscription's token"), (f"{KEY}\nx: y", "not one word")):
        monkeypatch.setenv("ANTHROPIC_API_KEY", value)
        assert cause in refusal()

    monkeypatch.setenv("ANTHROPIC_API_KEY", f"{KEY}\n")
    assert preflight().detail.startswith("the API key in ANTHROPIC_API_KEY")
    assert "holds part of your login" in refusal(given=[f"use {KEY}"])
    (tmp_path / ".env").write_text(f"KEY={KEY}")
    assert ".env, from .worktreeinclude, holds" in refusal(included=[(".env", tmp_path / ".env")])

    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.example.com")
    assert "a run ignores ANTHROPIC_BASE_URL," in refusal()
    (folder / "settings.json").write_text(json.dumps({"model": "opus", "env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}))
    assert f"a run ignores CLAUDE_CODE_USE_BEDROCK in {folder}" in refusal()
    assert preflight({"model_url": "https://gateway.example.com"}).warnings == []
    assert "take that off its end" in preflight({"model_url": "https://gateway.example.com/v1/"}).warnings[0]
    assert choose({"agent": "claude"}).model == "opus"
    assert choose().model is None


def test_a_user_of_claude_code_is_not_sent_to_log_in_to_codex(rig):
    rig.commit({"runner.toml": 'agent = "claude"\n'})
    rig.login.unlink()
    assert "Codex's login, which your agent (claude) does not use" in rig.runner("auth", "status").err
    refused = rig.runner("start", "Task").err
    assert "runner trust" in refused
    assert "no_login" not in refused


def test_a_command_that_goes_on_with_another_api_leaves_the_endpoint_behind():
    typed = {"agent_command": "./agent", "auth": "broker", "model_url": "https://models.example.com/v1"}
    saved = SavedFlags(flags=typed, agent="command", agent_api="openai")
    assert "model_url" not in saved.again({"agent_api": "anthropic"}, trusted=True)

    of_unknown_api = SavedFlags(flags=typed, agent="command")
    assert of_unknown_api.again({}, trusted=True) == typed
    with pytest.raises(Refusal, match="for which API"):
        of_unknown_api.again({"agent_api": "openai"}, trusted=True)
    with pytest.raises(Refusal, match="for which API"):
        BatchOptions(flags={"agent_api": "openai"}).over(BatchOptions(flags=typed))
    both = {"agent_api": "openai", "model_url": typed["model_url"]}
    assert BatchOptions(flags=both).over(BatchOptions(flags=typed)).flags == typed | both
