"""Every setting that a flag, a `RUNNER_<KEY>` variable or a config file can give."""

import os
import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WithJsonSchema

from runner.models import Model
from runner.units import MIB, parse_duration, parse_size


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike) else value


def _spelled(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _plain_text(value: str) -> str:
    if not value.strip():
        raise ValueError("it is empty; give a value, or leave it out")
    if "\0" in value:
        raise ValueError("it holds a NUL character; remove that")
    return value


def _variable(value: str) -> str:
    name = value.partition("=")[0]
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} is not a variable's name; write NAME or NAME=VALUE")
    return value


def _glob(value: str) -> str:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([value])
    except (ValueError, re.error):
        raise ValueError(f"{value!r} is not a pattern; write it as in .gitignore, like requirements/*.txt") from None
    return value


def _base_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.username or parts.query or parts.fragment:
        raise ValueError("it holds a user name or a query, which would enter the record; give the base URL alone")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{value!r} is not a base URL; write it like https://gateway.example.com/v1")
    return value.rstrip("/")


def _secret_url(value: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+\S*", value):
        raise ValueError("it is not an http or https URL; write it like https://hooks.example.com/abc")
    return value


def _version(value: str) -> str:
    if not re.fullmatch(r"\d+\.\d+\.\d+(-?[a-z]+\.?\d+)?", value):
        raise ValueError(f"{value!r} is not an exact version; write it like 0.169.0")
    return value


def _enough_memory(size: int) -> int:
    if size < 16 * MIB:
        raise ValueError(f"{size} bytes is too little to start a guest; write it with a unit, like 512m or 4g")
    return size


def _enough_disk(size: int) -> int:
    if size < MIB:
        raise ValueError(f"{size} bytes is too little to work in; write it with a unit, like 500m or 5g")
    return size


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["string", "number"]})
Text = Annotated[str, BeforeValidator(_spelled), AfterValidator(_plain_text)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]
Duration = Annotated[float, BeforeValidator(parse_duration), _NUMBER_OR_TEXT]
Deadline = Annotated[Duration, Field(gt=0)]
Memory = Annotated[int, BeforeValidator(parse_size), AfterValidator(_enough_memory), _NUMBER_OR_TEXT]
Disk = Annotated[int, BeforeValidator(parse_size), AfterValidator(_enough_disk), _NUMBER_OR_TEXT]
Guard = Literal["read_only_root", "no_new_privileges", "drop_capabilities", "seccomp"]
AuthMode = Literal["copy", "lease", "broker", "none"]
Posture = Literal["outer", "workspace-write"]


class Settings(Model):
    """The keys of `runner.toml`. Each is also a flag of `runner start`."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, title="runner.toml")

    model: Text | None = None
    """The model. Default: the one in your Codex config."""
    effort: Text | None = None
    """Reasoning effort. Default: the one in your Codex config."""
    allow_empty: bool = False
    """Accept a result that changes nothing."""
    attempts: Annotated[int, Field(ge=1, le=100)] = 1
    """How often the agent may try. Failed checks and a bad handoff go back to it."""
    web_search: bool = False
    """Turn on Codex's web search, which runs on the server and so passes no network rule."""

    ro: Texts = []
    """Paths that the guest may read, at their host paths."""
    allow_host: Texts = []
    """HOST[:PORT] that the agent and the checks may reach. `*.example.com` covers subdomains."""
    env: Annotated[list[Annotated[Text, AfterValidator(_variable)]], BeforeValidator(_listed)] = []
    """NAME or NAME=VALUE to set in the guest."""
    codex_config: Texts = []
    """KEY from your Codex config, or KEY=VALUE, for the guest's Codex."""
    instructions: Texts = []
    """Files of standing instructions for the agent, such as ~/.codex/AGENTS.md."""
    skill: Texts = []
    """Your Codex skills for the agent, by name or folder."""
    model_url: Annotated[str, AfterValidator(_base_url)] | None = None
    """A Responses API base URL, as the host sees it. It receives the login's token."""

    auth: AuthMode = "copy"
    """What the guest holds of your login: copy, lease, broker or none."""
    max_requests: Annotated[int, Field(ge=1)] | None = None
    """With `--auth broker`, the most model requests. Default: 200 for an untrusted run."""
    backend_auth: bool = False
    """With `--auth none`, let sbx add the OpenAI secret that it stores itself."""
    lock_wait: Duration = 600
    """How long to wait for a login or a workspace that is in use."""

    setup: Texts = []
    """Commands that install what the agent and the checks need. They run with no login."""
    setup_inputs: Annotated[list[Annotated[Text, AfterValidator(_glob)]], BeforeValidator(_listed)] = []
    """Paths that set-up depends on, as gitignore patterns. Other commits reuse its result while these are unchanged."""
    reuse_setup: bool = True
    """Use stored environments, and the downloads of earlier set-ups. It is on by default."""
    setup_allow_host: Texts = []
    """HOST[:PORT] that set-up may reach."""
    verify: Texts = []
    """Checks that the host runs on the result commit, in a fresh sandbox."""
    protect: Texts = []
    """Paths that must not change, as gitignore patterns."""

    timeout: Deadline = 1800
    """The agent's deadline, for all attempts together."""
    idle_timeout: Deadline = 600
    """How long the agent may stay silent."""
    setup_timeout: Deadline = 900
    """The deadline for all set-up commands together."""
    verify_timeout: Deadline = 900
    """The deadline for all checks together."""
    memory: Memory | None = None
    """The guest's memory limit. Default: three quarters of the host's."""
    cpus: Annotated[float, Field(ge=0.01, le=4096)] | None = None
    """How many CPUs the guest may use. Default: all."""
    disk: Disk | None = None
    """How much a guest may add to its workspace and its home. Default: no limit."""

    policy: Text | None = None
    """A YAML policy file. Only flags beat what it sets, and `runner.toml` may not name one."""
    seccomp: Text = "default"
    """The system call filter: default, unconfined, or the path of a JSON profile for Docker and Podman."""
    require: Annotated[list[Guard], BeforeValidator(_listed)] = []
    """Refuse a back end that lacks this guard: read_only_root, no_new_privileges, drop_capabilities or seccomp."""
    region: Texts = []
    """Where the guest is to run, the first choice first. A back end without regions records it as not enforced."""

    backend: Text | None = None
    """bubblewrap, sbx, docker or podman. Default: the first of these that works here."""
    image: Text | None = None
    """The guest's image, or an sbx template."""
    posture: Posture = "outer"
    """`outer` turns Codex's own sandbox off, since ours is the boundary. `workspace-write` keeps both."""
    codex: Text | None = None
    """The Codex program. Default: the one on PATH, else the bundled one."""
    codex_version: Annotated[str, AfterValidator(_version)] | None = None
    """Install exactly this Codex into a cache, and use it."""

    notify: Annotated[str, AfterValidator(_secret_url)] | None = None
    """Post the outcome to this URL. It is a secret, so RUNNER_NOTIFY is the better way to give it."""
    notify_format: Literal["auto", "slack", "json"] = "auto"
    """auto, slack or json."""


def flag_for(key: str) -> str:
    return "--setup-input" if key == "setup_inputs" else f"--{key.replace('_', '-')}"
