"""Preflight for trust: whether a run has it, and which settings are in force as a result."""

import hashlib
import json
from dataclasses import dataclass
from typing import NamedTuple

from runner.agents import registry
from runner.config.layers import REPOSITORY_FILE, Layers
from runner.config.settings import Settings
from runner.errors import Refusal
from runner.preflight import setup_secrets
from runner.preflight.effective_settings import TrustLevel, effective_settings, merged_settings
from runner.preflight.project import Ask, Project, trust_terms
from runner.preflight.request import Request
from runner.store import trust
from runner.store.home import Home
from runner.text import some_of
from runner.workspace.source import Source
from runner.workspace.user_repo.provenance import why_foreign

_SAFE_WAYS = "`runner check --base REF`, which runs no agent, or `runner start --untrusted --auth broker`"


@dataclass(frozen=True)
class TrustDecision:
    trusted: bool
    refusal: Refusal | None
    """Set when the run needs trust that it lacks."""
    settings: Settings
    layers: Layers
    include_patterns: list[str]
    trusted_config: str | None
    """After `--trusted`: a hash of all that the checkout has a say in."""
    warnings: list[str]


class _Judgement(NamedTuple):
    level: TrustLevel
    refusal: Refusal | None = None
    ignores_repository_file: bool = False


class _Commits(NamedTuple):
    why_base_is_foreign: str | None = None
    config_is_foreign: bool = False


def decide_trust(
    request: Request, project: Project | None, source: Source | None, home: Home, ask: Ask | None
) -> TrustDecision:
    """Raises `UsageError` for settings that cannot go together."""
    warnings = []
    checkout = project.folder if project and _is_whole(project, source) else None
    if project and not checkout and (project.folder / REPOSITORY_FILE).exists():
        warnings.append(f"{project.folder / REPOSITORY_FILE} is not read, since it is outside the workspace")
    layers = Layers.read(checkout, request.flags, request.cwd, home.config_file)
    patterns = project.include_patterns() if project else []

    trusted_config = _trust_for_one_run(request, project, source, layers, patterns)
    is_carried_over = trusted_config and not request.trusted
    if project and is_carried_over and _why_onto_is_foreign(request, project, _known_remotes(home, project)):
        trusted_config = None  # the `--trusted` of an earlier run was not given for this code
    if project and not trusted_config:
        judgement = _judge_by_stored_trust(request, project, source, layers, patterns, home, ask)
    elif (trusted_config or request.scratch) and not request.untrusted:
        judgement = _Judgement(TrustLevel.FULL)
    else:
        judgement = _Judgement(TrustLevel.NONE)
    if judgement.ignores_repository_file:
        layers = layers.without_repository()
        warnings.append(f"{REPOSITORY_FILE} is not read, since the checkout is itself the untrusted code")

    refusal = judgement.refusal
    if request.untrusted and _needs_trust(request, layers, judgement.level):
        fix = "type --auth broker, or --auth none with a --model-url that needs no login"
        refusal = Refusal("untrusted", "--untrusted gives the guest no login", fix)
    settings, warnings = effective_settings(request, layers, judgement.level, warnings)
    trusted = judgement.level is TrustLevel.FULL
    # Where trust is all that the run lacks, its refusal says more.
    if not trusted and (request.untrusted or not refusal):
        setup_secrets.refuse_for_untrusted(settings)
    return TrustDecision(trusted, refusal, settings, layers, patterns if trusted else [], trusted_config, warnings)


def _is_whole(project: Project, source: Source | None) -> bool:
    """False when `--workspace` names a subfolder."""
    return source is None or source.root == project.folder


def _trust_for_one_run(
    request: Request, project: Project | None, source: Source | None, layers: Layers, patterns: list[str]
) -> str | None:
    """The config's hash, if `--trusted` was given for this run, or for its parent with the same config."""
    if not (request.trusted or request.trusted_config):
        return None
    # In place, the checked-out commit is the code that runs.
    in_place = project.repository if project and source and source.kind == "directory" else None
    head = in_place and in_place.git.attempt("rev-parse", "--verify", "--quiet", "HEAD")
    config = [layers.values["repository"], patterns, head]
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()
    return digest if request.trusted or digest == request.trusted_config else None


def _judge_by_stored_trust(
    request: Request,
    project: Project,
    source: Source | None,
    layers: Layers,
    patterns: list[str],
    home: Home,
    ask: Ask | None,
) -> _Judgement:
    # From what this run has read, in case a file changes in between.
    terms = trust_terms(layers if _is_whole(project, source) else project.layers(home), patterns)
    stored = trust.recorded(home, project.key)
    changed = stored.changed_terms(terms) if stored else []
    known_remotes = _known_remotes(home, project)
    foreign, config_is_foreign = _judge_commits(request, project, source, layers, known_remotes)
    foreign = foreign or _why_onto_is_foreign(request, project, known_remotes)

    if not stored or changed:
        level = TrustLevel.NONE
    elif foreign or request.untrusted:
        level = TrustLevel.CONFIG_ONLY
    else:
        level = TrustLevel.FULL
    usable = layers.without_repository() if config_is_foreign else layers
    if level is TrustLevel.FULL or request.untrusted or not _needs_trust(request, usable, level):
        return _Judgement(level, None, config_is_foreign)
    if not foreign and ask and ask(project):
        trust.grant(home, project.key, terms, project.remotes)
        return _Judgement(TrustLevel.FULL, None, config_is_foreign)
    return _Judgement(
        level, _refusal(project, foreign, changed, merged_settings(request, usable, level)), config_is_foreign
    )


def _known_remotes(home: Home, project: Project) -> set[str]:
    stored = trust.recorded(home, project.key)
    return stored.known_remotes(project.remotes) if stored else set(project.remotes)


def _why_onto_is_foreign(request: Request, project: Project, known_remotes: set[str]) -> str | None:
    parent = request.parent
    if not (parent and parent.onto and project.repository):
        return None
    return why_foreign(project.repository, parent.onto.ref, parent.base_commit, known_remotes)


def _judge_commits(
    request: Request, project: Project, source: Source | None, layers: Layers, known_remotes: set[str]
) -> _Commits:
    """Whether the base is a stranger's, and whether the `runner.toml` that was read came with a stranger's checkout."""
    repository = project.repository
    if not repository or not source:
        return _Commits()
    has_config = bool(layers.values["repository"])
    on_head = source.kind == "directory" or not (request.base or request.parent)
    head = source.base_commit if on_head else None
    if not head and (on_head or has_config):
        head = repository.git.attempt("rev-parse", "--verify", "--quiet", "HEAD")
    base = source.base_commit or head
    why_head_is_foreign = why_foreign(repository, None, head, known_remotes) if head else None
    config_is_foreign = has_config and bool(why_head_is_foreign or (request.untrusted and head == base))
    if on_head or not base:
        return _Commits(why_head_is_foreign, config_is_foreign)
    return _Commits(why_foreign(repository, request.base or base, base, known_remotes), config_is_foreign)


def _needs_trust(request: Request, layers: Layers, level: TrustLevel) -> bool:
    if request.must_be_trusted or request.kind == "prepare":
        return True
    auth = merged_settings(request, layers, level).auth
    # The broker lets the code spend the user's quota, so a config file alone cannot choose it for a stranger.
    is_typed = layers.origin("auth") == "flag" or (request.untrusted and _types_a_brokered_agent(layers))
    return not (auth == "none" or (auth == "broker" and is_typed))


def _types_a_brokered_agent(layers: Layers) -> bool:
    agent = layers.values["flag"].get("agent")
    return bool(agent) and registry.load(str(agent)).traits.auth_modes[0] == "broker"


def _refusal(project: Project, foreign: str | None, changed_terms: list[str], settings: Settings) -> Refusal:
    if foreign:
        message = f"the base may be a stranger's code, which would run beside your login: {foreign}"
        return Refusal("untrusted_base", message, f"{_SAFE_WAYS}; or read the code, then pass --trusted")
    if changed_terms:
        message = f"your trust in {project.folder} has lapsed, because these changed: {some_of(changed_terms)}"
        return Refusal("trust_lapsed", message, "review them, then: runner trust")
    risk = "could spend your quota" if settings.auth == "broker" else "would run beside a copy of your login"
    message = f"{project.folder} is not trusted, and its code {risk}"
    fix = "runner trust (or --trusted for one run); for a stranger's code: --untrusted --auth broker"
    return Refusal("untrusted", message, fix)
