"""The settings that a run gets at its level of trust, and the combinations that are refused."""

import enum

from runner.agents import registry
from runner.config.declaration import Trust
from runner.config.layers import REPOSITORY_FILE, Layers
from runner.config.settings import Settings, keys_with
from runner.egress.rules import HostRule
from runner.errors import UsageError
from runner.preflight import agent_choice
from runner.preflight.mirrors import is_mirror, with_users_mirrors
from runner.preflight.request import Request
from runner.text import some_of
from runner.workspace.saving.risky_changes import covered_by

UNTRUSTED_MAX_REQUESTS = 200


class TrustLevel(enum.Enum):
    NONE = enum.auto()
    CONFIG_ONLY = enum.auto()
    """The repository and its `runner.toml` are trusted, but the commit to be run is not."""
    FULL = enum.auto()


def merged_settings(request: Request, layers: Layers, level: TrustLevel) -> Settings:
    withheld = [] if level is TrustLevel.FULL else keys_with(Trust.PRIVATE)
    is_config_trusted = level is not TrustLevel.NONE
    configured = with_users_mirrors(layers.merge(trusted=is_config_trusted), layers)
    agent = agent_choice.chosen(request, layers, trusted=is_config_trusted)
    settings = layers.merge(trusted=is_config_trusted, only_typed=withheld, agent=agent)
    env = [entry for entry in configured.env if entry in settings.env or level is TrustLevel.FULL or is_mirror(entry)]
    settings = settings.model_copy(update={"env": env, "setup_allow_host": configured.setup_allow_host})
    if not request.judges_tests:
        settings = settings.model_copy(update={"hidden_tests": None})
    if request.kind != "task":
        return settings.model_copy(update={"auth": "none", "backend_auth": False, "max_requests": None})
    settings = agent_choice.with_its_login_mode(settings, layers, prefers_lease=request.prefers_lease)
    if level is not TrustLevel.FULL and settings.auth == "broker" and not settings.max_requests:
        return settings.model_copy(update={"max_requests": UNTRUSTED_MAX_REQUESTS})
    return settings


def effective_settings(
    request: Request, layers: Layers, level: TrustLevel, earlier_warnings: list[str]
) -> tuple[Settings, list[str]]:
    """The checked settings, and all the warnings so far."""
    settings = merged_settings(request, layers, level)
    agent = registry.load(settings.agent, settings)
    if request.kind == "task":
        agent_choice.refuse_what_it_lacks(agent, settings, layers)
    if level is not TrustLevel.FULL:
        _refuse_for_untrusted(request, settings)
    if (origin := layers.origin("result_setup_env")) not in (None, "flag"):
        place = {"user": "your config.toml", "repository": REPOSITORY_FILE}.get(str(origin), "a variable")
        fix = "remove it, and type --result-setup-env for the runs that need it"
        raise UsageError("bad_config", f"{place} may not set result_setup_env", fix)
    settings = agent.with_user_defaults(settings)
    _refuse_bad_combinations(settings)
    warnings = earlier_warnings + _warnings_about_dropped_keys(layers, level)
    warnings += agent_choice.warnings_about_codex_keys(agent, settings, layers)
    has_model = settings.auth != "none" or settings.model_url or settings.backend_auth
    if request.kind == "task" and not has_model and agent.traits.auth_modes[0] != "none":
        warnings.append(f"with --auth none and no --model-url, {agent.title} has no model that it may use")
    if request.kind == "check" and not settings.verify:
        raise UsageError("no_checks", " and ".join(["there is no check to run", *warnings]), "give --verify")
    if request.kind == "prepare" and not (settings.setup or settings.verify):
        raise UsageError("no_setup", "there is no set-up to run, and no check to try", "runner init, or give --setup")
    return settings, warnings


def _warnings_about_dropped_keys(layers: Layers, level: TrustLevel) -> list[str]:
    warnings = []
    if level is TrustLevel.NONE and (ignored := list(layers.needing_trust())):
        warnings.append(f"these keys of {REPOSITORY_FILE} need trust, and are ignored: {some_of(ignored, 20)}")
    withheld = sorted(key for key in keys_with(Trust.PRIVATE) if layers.origin(key) not in (None, "flag"))
    env = layers.values[origin]["env"] if (origin := layers.origin("env")) else []
    if "env" in withheld and any(map(is_mirror, env)):
        withheld.remove("env")
        withheld += [] if all(map(is_mirror, env)) else ["env, but for mirrors"]
    if level is not TrustLevel.FULL and withheld:
        warnings.append(f"an untrusted run gets none of your configured {some_of(withheld, 20)}")
    return warnings


def _refuse_for_untrusted(request: Request, settings: Settings) -> None:
    if request.untrusted and not all(map(is_mirror, settings.env)):
        message = "a stranger's code is passed no variable but a mirror's address, with no user, password or query"
        raise UsageError("bad_option", message, "leave out --env, or write it like PIP_INDEX_URL=https://example.com")
    if settings.web_search and (request.untrusted or settings.auth == "broker"):
        raise UsageError("bad_option", "an untrusted run may not search the web", "leave out --web-search")


def _refuse_bad_combinations(settings: Settings) -> None:
    # These three parse the values, and raise for one that they cannot read.
    covered_by(settings.protect, [])
    for host in (*settings.allow_host, *settings.setup_allow_host):
        HostRule.parse(host)
    if settings.model_url:
        HostRule.for_url(settings.model_url)
    if settings.backend_auth and (settings.auth != "none" or settings.model_url):
        raise UsageError("bad_option", "--backend-auth needs --auth none and no --model-url", "change one of them")
    if settings.strict and settings.allow_test_changes:
        raise UsageError("bad_option", "--strict and --allow-test-changes exclude each other", "choose one")
    if settings.hidden_tests and not settings.proof:
        raise UsageError("bad_option", "--hidden-tests and --no-proof exclude each other", "leave one out")
    if settings.hidden_tests and not settings.verify:
        raise UsageError("no_checks", "--hidden-tests needs a check that runs them", "give --verify")
    if settings.max_requests and settings.auth != "broker":
        raise UsageError("bad_option", "only the broker can count requests for --max-requests", "add --auth broker")
