"""The settings as keyword arguments, for type checkers. `make schemas` writes this file from settings.py."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The settings of `runner.toml`. A duration is seconds, or text such as ``"10m"``."""

    agent: Literal["codex", "claude", "command"]
    agent_command: str
    agent_api: Literal["openai", "anthropic"]
    model: str
    effort: str
    allow_empty: bool
    attempts: int
    web_search: bool
    ro: Sequence[StrPath]
    allow_host: Sequence[str]
    env: Sequence[str]
    codex_config: Sequence[str]
    instructions: Sequence[StrPath]
    skill: Sequence[StrPath]
    model_url: str
    auth: Literal["copy", "lease", "broker", "none"]
    max_requests: int
    backend_auth: bool
    lock_wait: float | str
    setup: Sequence[str]
    setup_inputs: Sequence[str]
    reuse_setup: bool
    setup_env: Sequence[str]
    result_setup_env: Sequence[str]
    setup_allow_host: Sequence[str]
    verify: Sequence[str]
    services: Sequence[str | Mapping[str, object]]
    protect: Sequence[str]
    proof: bool
    strict: bool
    allow_test_changes: bool
    test_report: Sequence[str]
    hidden_tests: StrPath
    timeout: float | str
    idle_timeout: float | str
    setup_timeout: float | str
    verify_timeout: float | str
    memory: int | str
    cpus: float
    disk: int | str
    policy: StrPath
    seccomp: StrPath
    require: Sequence[Literal["read_only_root", "no_new_privileges", "drop_capabilities", "seccomp"]]
    region: Sequence[str]
    backend: str
    image: str
    posture: Literal["outer", "workspace-write"]
    codex: StrPath
    codex_version: str
    claude: StrPath
    claude_version: str
    notify: str
    notify_format: Literal["auto", "slack", "json"]
