"""Every setting that a flag, a `RUNNER_<KEY>` variable or a config file can give.

To add one: declare it here, use it, give it a line in docs/reference/config.md, and run `make schemas`.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from runner.config import values
from runner.config.agents import DEFAULT_AGENT, AgentName, AgentTables
from runner.config.declaration import Command, Declaration, Trust, always, declarations_of, setting
from runner.config.help_groups import HelpGroup
from runner.config.services import Services
from runner.config.values import AuthMode as AuthMode
from runner.config.values import Guard as Guard
from runner.config.values import Posture as Posture
from runner.config.values import Text as Text
from runner.config.values import Texts as Texts

# `apply` is here for `apply --verify`, which also carries these settings over from the run that it applies.
_RUN_CHECKS: tuple[Command, ...] = ("check", "verify", "prepare", "apply")
_RUN_SETUP: tuple[Command, ...] = (*_RUN_CHECKS, "shell")
_TRUSTED_SETUP: tuple[Command, ...] = ("verify", "prepare", "apply", "shell")
_JUDGE_TESTS: tuple[Command, ...] = ("check", "verify")


def _has_slash(value: str) -> bool:
    return "/" in value


def _is_profile_file(value: str) -> bool:
    return value not in ("default", "unconfined")


# fmt: off
class Settings(BaseModel):
    """The keys of `runner.toml`. Each is also a flag of `runner start`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, title="runner.toml")

    # The choice of agent decides which vendor is sent the code, and which key pays.
    agent: AgentName = setting(
        DEFAULT_AGENT, "The agent: codex, or claude for Claude Code.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.MAIN,
    )
    agent_command: Text | None = setting(
        None, "A shell command to run as the agent. It gets the prompt on its standard input.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.AGENT, metavar="CMD", agents=["command"],
    )
    agent_api: values.AgentApi = setting(
        "openai", "With `--auth broker`, the API that the command speaks: openai or anthropic.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.AGENT, metavar="API", agents=["command"],
    )
    agents: AgentTables = Declaration(
        "Each agent's own model, effort, model_url and auth. It has no flag.", Trust.NEEDS_TRUST, commands=(),
    ).as_field({})
    model: Text | None = setting(
        None, "The model. Default: the one in your own Codex or Claude Code settings.",
        trust=Trust.HARMLESS, group=HelpGroup.MAIN,
    )
    effort: Text | None = setting(
        None, "The model's reasoning effort. Default: the one in your own Codex or Claude Code settings.",
        trust=Trust.HARMLESS, group=HelpGroup.AGENT,
    )
    allow_empty: bool = setting(
        False, "Accept a result that changes nothing.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.AGENT,
    )
    attempts: Annotated[int, Field(ge=1, le=100)] = setting(
        1, "How many times the agent may try. After a failure, it is told what went wrong.",
        trust=Trust.LOWER_ONLY, group=HelpGroup.MAIN, metavar="N",
    )
    web_search: bool = setting(
        False, "Turn on Codex's web search. It runs on OpenAI's servers, so the allowed hosts do not limit it.",
        trust=Trust.PRIVATE, group=HelpGroup.ACCESS, agents=["codex"],
    )

    ro: Texts = setting(
        [], "A file or folder to mount read-only, at the same path as on the host.",
        trust=Trust.PRIVATE, also=_RUN_SETUP, group=HelpGroup.ACCESS, metavar="PATH", is_path=always,
    )
    allow_host: Texts = setting(
        [], "A host that the agent and the checks may reach. `*.example.com` covers subdomains.",
        trust=Trust.NEEDS_TRUST, also=_RUN_SETUP, group=HelpGroup.ACCESS, metavar="HOST[:PORT]",
    )
    env: values.Variables = setting(
        [], "A variable to set in the sandbox. With no value, it gets the one that it has here.",
        trust=Trust.PRIVATE, also=_RUN_SETUP, group=HelpGroup.ACCESS, metavar="NAME[=VALUE]",
    )
    codex_config: Texts = setting(
        [], "A Codex config key to set. With no value, it gets the one in your Codex config.",
        trust=Trust.PRIVATE, group=HelpGroup.AGENT, metavar="KEY[=VALUE]", agents=["codex"],
    )
    instructions: Texts = setting(
        [], "A file of instructions for the agent, such as ~/.codex/AGENTS.md.",
        trust=Trust.PRIVATE, group=HelpGroup.AGENT, metavar="PATH", is_path=always,
    )
    skill: Texts = setting(
        [], "One of your skills to give the agent, by name or folder.",
        trust=Trust.PRIVATE, group=HelpGroup.AGENT, is_path=_has_slash,
    )
    model_url: values.BaseUrl | None = setting(
        None, "The base URL of the model's API, as the host sees it. Your login's token is sent there.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.LOGIN, metavar="URL",
    )

    auth: AuthMode = setting(
        "copy", "How the agent gets your login: copy, lease, broker or none. Only Codex has the first two."
        " Default: copy for Codex (lease among candidates), broker for Claude Code, none for a command.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.LOGIN, metavar="MODE",
    )
    max_requests: Annotated[int, Field(ge=1)] | None = setting(
        None, "With `--auth broker`, how many model requests are allowed. Default: 200 for an untrusted run.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.LOGIN, metavar="N",
    )
    backend_auth: bool = setting(
        False, "With `--auth none`, let sbx add the OpenAI secret that it stores itself.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.LOGIN, agents=["codex"],
    )
    lock_wait: values.Duration = setting(
        600, "How long to wait for a login, a folder or a set-up that another run is using.",
        trust=Trust.NEEDS_TRUST, also=(*_TRUSTED_SETUP, "auth refresh"), group=HelpGroup.LIMITS, metavar="TIME",
    )

    setup: Texts = setting(
        [], "A command that installs what the work needs. It runs first, with no login.",
        trust=Trust.HARMLESS, also=_RUN_SETUP, group=HelpGroup.MAIN, metavar="CMD",
    )
    # Wrong inputs can spoil a verdict, but no more than the `setup` and `verify` beside them can.
    setup_inputs: values.Globs = setting(
        [], "Files that set-up depends on, as a gitignore pattern. Its result is reused until they change.",
        trust=Trust.HARMLESS, also=_RUN_SETUP, group=HelpGroup.SETUP, metavar="GLOB", flag="--setup-input",
    )
    reuse_setup: bool = setting(
        True, "Reuse the results and downloads of earlier set-ups. Default: on.",
        trust=Trust.NEEDS_TRUST, also=("verify", "apply", "shell"), group=HelpGroup.SETUP,
    )
    setup_env: values.VariableNames = setting(
        [], "A secret variable of yours, such as a registry's token, that only the set-up of your own base gets.",
        trust=Trust.PRIVATE, also=_TRUSTED_SETUP, group=HelpGroup.SETUP,
    )
    result_setup_env: values.VariableNames = setting(
        [], "As --setup-env, but the set-up of an agent's code gets it too. Only the command line can give it.",
        trust=Trust.PRIVATE, also=("verify", "apply"), group=HelpGroup.SETUP,
    )
    setup_allow_host: Texts = setting(
        [], "A host that set-up may reach.",
        trust=Trust.NEEDS_TRUST, also=_RUN_SETUP, group=HelpGroup.SETUP, metavar="HOST[:PORT]",
    )
    verify: Texts = setting(
        [], "A check that must pass, such as your tests. It runs in a fresh sandbox.",
        trust=Trust.HARMLESS, also=("check", "verify", "prepare"), group=HelpGroup.MAIN, metavar="CMD",
    )
    # A service reaches no more than the checks do, and its variables take no value from the host.
    services: Services = setting(
        [], "A server that the work needs, such as a database. Each sandbox gets a fresh one.",
        trust=Trust.HARMLESS, also=_RUN_SETUP, group=HelpGroup.SETUP, metavar="CMD", flag="--service",
    )
    protect: Texts = setting(
        [], "Files that the agent must not change, as a gitignore pattern.",
        trust=Trust.HARMLESS, also=_JUDGE_TESTS, group=HelpGroup.SETUP, metavar="GLOB",
    )

    proof: bool = setting(
        True, "Compare the checks with the base, and run the base's tests on the result. Default: on.",
        trust=Trust.NEEDS_TRUST, also=(*_JUDGE_TESTS, "prepare"), group=HelpGroup.PROOF,
    )
    strict: bool = setting(
        False, "Fail a result that passes only through its changes to the tests, that changes files outside a sparse"
        " checkout, or whose hidden tests were not seen to run.",
        trust=Trust.HARMLESS, also=_JUDGE_TESTS, group=HelpGroup.PROOF,
    )
    allow_test_changes: bool = setting(
        False, "Call a result verified even if it passes only through its changes to the tests.",
        trust=Trust.NEEDS_TRUST, also=_JUDGE_TESTS, group=HelpGroup.PROOF,
    )
    test_report: values.Globs = setting(
        [], "JUnit XML files that the checks write, as a gitignore pattern. pytest and node:test need none.",
        trust=Trust.HARMLESS, also=(*_JUDGE_TESTS, "prepare"), group=HelpGroup.PROOF, metavar="GLOB",
    )
    hidden_tests: Text | None = setting(
        None, "A folder of tests that the agent never sees. It is laid over the result for a run of its own.",
        trust=Trust.PRIVATE, also=_JUDGE_TESTS, group=HelpGroup.PROOF, metavar="DIR", is_path=always,
    )

    timeout: values.Deadline = setting(
        1800, "The agent's time limit, for all attempts together.",
        trust=Trust.LOWER_ONLY, group=HelpGroup.MAIN, metavar="TIME",
    )
    idle_timeout: values.Deadline = setting(
        600, "How long the agent may go with no output, and no traffic to or from its model.",
        trust=Trust.LOWER_ONLY, group=HelpGroup.LIMITS, metavar="TIME",
    )
    setup_timeout: values.Deadline = setting(
        900, "The time limit for all set-up commands together.",
        trust=Trust.LOWER_ONLY, also=_RUN_SETUP, group=HelpGroup.LIMITS, metavar="TIME",
    )
    verify_timeout: values.Deadline = setting(
        900, "The time limit for all checks together.",
        trust=Trust.LOWER_ONLY, also=_RUN_CHECKS, group=HelpGroup.LIMITS, metavar="TIME",
    )
    memory: values.Memory | None = setting(
        None, "The sandbox's memory limit. Default: three quarters of the host's.",
        trust=Trust.LOWER_ONLY, also=_RUN_SETUP, group=HelpGroup.LIMITS, metavar="SIZE",
    )
    cpus: values.Cpus | None = setting(
        None, "How many CPUs the sandbox may use. Default: all.",
        trust=Trust.LOWER_ONLY, also=_RUN_SETUP, group=HelpGroup.LIMITS, metavar="N",
    )
    disk: values.Disk | None = setting(
        None, "How much a sandbox may add to its workspace and its home folder. Default: no limit.",
        trust=Trust.LOWER_ONLY, also=_RUN_SETUP, group=HelpGroup.LIMITS, metavar="SIZE",
    )

    policy: Text | None = setting(
        None, "A YAML policy file. Only flags override it.",
        trust=Trust.NEEDS_TRUST, also=_RUN_SETUP, group=HelpGroup.SANDBOX, metavar="FILE", is_path=always,
    )
    seccomp: Text = setting(
        "default", "The system call filter: default, unconfined, or a JSON profile's path for Docker and Podman.",
        trust=Trust.NEEDS_TRUST, also=_RUN_SETUP, group=HelpGroup.SANDBOX, metavar="PROFILE", is_path=_is_profile_file,
    )
    require: values.Guards = setting(
        [], "Refuse a back end that lacks this: read_only_root, no_new_privileges, drop_capabilities or seccomp.",
        trust=Trust.NEEDS_TRUST, also=_RUN_SETUP, group=HelpGroup.SANDBOX, metavar="GUARD",
    )
    region: Texts = setting(
        [], "A region to run in, first choice first. A back end without regions records it as not enforced.",
        trust=Trust.NEEDS_TRUST, also=_RUN_SETUP, group=HelpGroup.SANDBOX,
    )

    backend: Text | None = setting(
        None, "bubblewrap, sbx, docker or podman. Default: the first of these that works here.",
        trust=Trust.NEEDS_TRUST, also=_RUN_SETUP, group=HelpGroup.SANDBOX,
    )
    image: Text | None = setting(
        None, "A container image, or an sbx template.",
        trust=Trust.NEEDS_TRUST, also=_RUN_SETUP, group=HelpGroup.SANDBOX,
    )
    posture: Posture = setting(
        "outer", "`outer` turns Codex's own sandbox off, since it runs inside ours. `workspace-write` keeps both.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.SANDBOX, agents=["codex"],
    )
    codex: Text | None = setting(
        None, "The Codex program. Default: the one on PATH, else the bundled one.",
        trust=Trust.NEEDS_TRUST, also=("auth refresh",), group=HelpGroup.AGENT, metavar="PATH", is_path=_has_slash,
        agents=["codex"],
    )
    codex_version: values.Version | None = setting(
        None, "Install exactly this version of Codex into a cache, and use it.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.AGENT, metavar="VERSION", agents=["codex"],
    )
    claude: Text | None = setting(
        None, "The Claude Code program. Default: the one on PATH.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.AGENT, metavar="PATH", is_path=_has_slash, agents=["claude"],
    )
    claude_version: values.Version | None = setting(
        None, "Install exactly this version of Claude Code into a cache, with your npm, and use it.",
        trust=Trust.NEEDS_TRUST, group=HelpGroup.AGENT, metavar="VERSION", agents=["claude"],
    )

    notify: values.SecretUrl | None = setting(
        None, "Post the outcome to this URL. It is a secret, so prefer the variable RUNNER_NOTIFY.",
        trust=Trust.NEEDS_TRUST, also=("check", "verify", "prepare"), group=HelpGroup.NOTIFY, metavar="URL",
    )
    notify_format: values.NotifyFormat = setting(
        "auto", "The format of that post: auto, slack or json.",
        trust=Trust.NEEDS_TRUST, also=("check", "verify", "prepare"), group=HelpGroup.NOTIFY, metavar="FORMAT",
    )
# fmt: on


DECLARATIONS = declarations_of(Settings)


def keys_for(command: Command) -> list[str]:
    """The settings that a command has flags for."""
    return [key for key, declared in DECLARATIONS.items() if command in declared.commands]


def keys_with(trust: Trust) -> list[str]:
    return [key for key, declared in DECLARATIONS.items() if declared.trust is trust]


def only_for(agent: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Without the settings that only other agents have."""
    return {key: value for key, value in given.items() if key not in DECLARATIONS or DECLARATIONS[key].is_for(agent)}


def paths_in(settings: Settings) -> list[tuple[str, str]]:
    """Each file or folder that the settings name, with its key."""
    return [
        (key, item)
        for key, value in settings
        if value and (is_path := DECLARATIONS[key].is_path)
        for item in (value if isinstance(value, list) else [value])
        if is_path(item)
    ]


def flag_for(key: str) -> str:
    return DECLARATIONS.get(key, Declaration(help="")).flag_for(key)
