"""Preflight for trust: whether a run has it, and which settings are in force as a result."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from runner.agents import registry
from runner.config.declaration import Trust
from runner.config.layers import REPOSITORY_FILE, Layers
from runner.config.settings import Settings, keys_with
from runner.egress.rules import HostRule
from runner.errors import Refusal, UsageError
from runner.preflight.project import Ask, Project
from runner.preflight.request import Request
from runner.store import trust
from runner.store.home import Home
from runner.text import some_of
from runner.workspace.provenance import why_foreign
from runner.workspace.risky_changes import covered_by
from runner.workspace.source import Source

UNTRUSTED_MAX_REQUESTS = 200
_PRIVATE_KEYS = keys_with(Trust.PRIVATE)
_SAFE_WAYS = "`runner check --base REF`, which runs no agent, or `runner start --untrusted --auth broker`"


@dataclass
class TrustDecision:
    """`UsageError` for settings that cannot go together. A want of trust is kept in ``refusal``."""

    layers: Layers
    trusted: bool = False
    refusal: Refusal | None = None
    include_patterns: list[str] = field(default_factory=list)
    trusted_config: str | None = None
    warnings: list[str] = field(default_factory=list)
    settings: Settings = field(init=False)

    @classmethod
    def of(
        cls, request: Request, project: Project | None, source: Source | None, home: Home, ask: Ask | None
    ) -> "TrustDecision":
        covers_project = project and (source is None or source.root == project.folder)
        decision = cls(
            Layers.read(
                project.folder if project and covers_project else None, request.flags, request.cwd, home.config_file
            )
        )
        if project and not covers_project and (project.folder / REPOSITORY_FILE).exists():
            decision.warnings.append(
                f"{project.folder / REPOSITORY_FILE} is not read, since it is outside the workspace"
            )
        if project:
            decision.include_patterns = project.include_patterns()
        if request.trusted or request.trusted_config:
            config = decision._config_hash(project, source)
            decision.trusted_config = config if request.trusted or config == request.trusted_config else None
        if project and not decision.trusted_config:
            terms = project.terms(home, decision.layers if covers_project else None, decision.include_patterns)
            decision._weigh(request, project, source, terms, home, ask)
        else:
            decision._settle(
                request, trusted=bool(decision.trusted_config or request.scratch) and not request.untrusted
            )
        if request.untrusted and decision._needs_trust(request):
            fix = "type --auth broker, or --auth none with a --model-url that needs no login"
            decision.refusal = Refusal("untrusted", "--untrusted gives the guest no login", fix)
        decision._check(request)
        return decision

    def _config_hash(self, project: Project | None, source: Source | None) -> str:
        # In place, the checked-out commit is the code that runs.
        in_place = project.repository if project and source and source.kind == "directory" else None
        head = in_place and in_place.git.attempt("rev-parse", "--verify", "--quiet", "HEAD")
        config = [self.layers.values["repository"], self.include_patterns, head]
        return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()

    def _weigh(
        self,
        request: Request,
        project: Project,
        source: Source | None,
        terms: dict[str, Any],
        home: Home,
        ask: Ask | None,
    ) -> None:
        granted = trust.recorded(home, project.key)
        changed = granted.changed_terms(terms) if granted else []
        known = granted.known_remotes(project.remotes) if granted else set(project.remotes)
        foreign = self._judge_commits(request, project, source, known)
        holds = bool(granted) and not changed
        self._settle(request, trusted=holds and not foreign and not request.untrusted, terms_hold=holds)
        if self.trusted or request.untrusted or not self._needs_trust(request):
            return
        if foreign:
            message = f"the base may be a stranger's code, which would run beside your login: {foreign}"
            self.refusal = Refusal("untrusted_base", message, f"{_SAFE_WAYS}; or read the code, then pass --trusted")
        elif ask and ask(project):
            trust.grant(home, project.key, terms, project.remotes)
            self._settle(request, trusted=True)
        elif granted:
            message = f"your trust in {project.folder} has lapsed, because these changed: {some_of(changed)}"
            self.refusal = Refusal("trust_lapsed", message, "review them, then: runner trust")
        else:
            message = f"{project.folder} is not trusted, and its code would run beside a copy of your login"
            fix = "runner trust (or --trusted for one run); for a stranger's code: --untrusted --auth broker"
            self.refusal = Refusal("untrusted", message, fix)

    def _judge_commits(self, request: Request, project: Project, source: Source | None, known: set[str]) -> str | None:
        """Why the base is a stranger's. A `runner.toml` that comes with a stranger's checkout is dropped."""
        repository = project.repository
        if not repository or not source:
            return None
        on_head = source.kind == "directory" or not (request.base or request.parent)
        head = source.base_commit if on_head else None
        if not head and (on_head or self.layers.values["repository"]):
            head = repository.git.attempt("rev-parse", "--verify", "--quiet", "HEAD")
        base = source.base_commit or head
        head_is_foreign = why_foreign(repository, None, head, known) if head else None
        if self.layers.values["repository"] and (head_is_foreign or (request.untrusted and head == base)):
            self.layers.values["repository"] = {}
            self.warnings.append(f"{REPOSITORY_FILE} is not read, since the checkout is itself the untrusted code")
        return head_is_foreign if on_head or not base else why_foreign(repository, request.base or base, base, known)

    def _settle(self, request: Request, *, trusted: bool, terms_hold: bool = False) -> None:
        self.trusted, self._terms_hold = trusted, trusted or terms_hold
        self.settings = self.layers.settle(trusted=self._terms_hold, only_typed=() if trusted else _PRIVATE_KEYS)
        if request.kind != "task":
            self.settings = self.settings.model_copy(
                update={"auth": "none", "backend_auth": False, "max_requests": None}
            )

    def _needs_trust(self, request: Request) -> bool:
        auth, typed = self.settings.auth, self.layers.origin("auth") == "flag"
        return (
            request.must_be_trusted or request.kind == "prepare" or not (auth == "none" or (auth == "broker" and typed))
        )

    def _check(self, request: Request) -> None:
        settings = self.settings
        if not self._terms_hold and (ignored := list(self.layers.needing_trust())):
            self.warnings.append(f"these keys of {REPOSITORY_FILE} need trust, and are ignored: {some_of(ignored, 20)}")
        if not self.trusted:
            self._limit_untrusted(request)
        agent = registry.load(request.agent)
        settings = self.settings = agent.with_user_defaults(self.settings)
        covered_by(settings.protect, [])
        for host in (*settings.allow_host, *settings.setup_allow_host):
            HostRule.parse(host)
        if settings.model_url:
            HostRule.for_url(settings.model_url)
        elif request.kind == "task" and settings.auth == "none" and not settings.backend_auth:
            self.warnings.append(f"with --auth none and no --model-url, {agent.title} has no model that it may use")
        if settings.backend_auth and (settings.auth != "none" or settings.model_url):
            raise UsageError("bad_option", "--backend-auth needs --auth none and no --model-url", "change one of them")
        if settings.max_requests and settings.auth != "broker":
            raise UsageError("bad_option", "only the broker can count requests for --max-requests", "add --auth broker")
        if request.kind == "check" and not settings.verify:
            raise UsageError("no_checks", " and ".join(["there is no check to run", *self.warnings]), "give --verify")
        if request.kind == "prepare" and not settings.setup:
            raise UsageError("no_setup", "there is no set-up to run", "runner init, or give --setup")

    def _limit_untrusted(self, request: Request) -> None:
        settings = self.settings
        self.include_patterns = []
        if withheld := [key for key in _PRIVATE_KEYS if self.layers.origin(key) not in (None, "flag")]:
            self.warnings.append(f"an untrusted run gets none of your configured {some_of(withheld, 20)}")
        if request.untrusted and settings.env:
            raise UsageError("bad_option", "a stranger's code is passed no variable", "leave out --env")
        if settings.web_search and (request.untrusted or settings.auth == "broker"):
            raise UsageError("bad_option", "an untrusted run may not search the web", "leave out --web-search")
        if settings.auth == "broker":
            self.settings = settings.model_copy(
                update={"max_requests": settings.max_requests or UNTRUSTED_MAX_REQUESTS}
            )


decide_trust = TrustDecision.of
