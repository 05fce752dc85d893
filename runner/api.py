"""`runner.start`: the lifecycle as one Python call."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict, Unpack

from runner.config.settings import AuthMode, Guard, Posture
from runner.config.task import checked_task
from runner.errors import UsageError
from runner.models import RunRecord
from runner.preflight.planner import Preflight
from runner.preflight.request import Request
from runner.process import Cancellation
from runner.progress import Listener
from runner.runs.supervisor import execute_plan
from runner.store.home import Home

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The settings of `runner.toml`. A duration is seconds, or text such as ``"10m"``."""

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
    auth: AuthMode
    max_requests: int
    backend_auth: bool
    lock_wait: float | str
    setup: Sequence[str]
    setup_inputs: Sequence[str]
    reuse_setup: bool
    setup_allow_host: Sequence[str]
    verify: Sequence[str]
    protect: Sequence[str]
    timeout: float | str
    idle_timeout: float | str
    setup_timeout: float | str
    verify_timeout: float | str
    memory: int | str
    cpus: float
    disk: int | str
    policy: StrPath
    seccomp: StrPath
    require: Sequence[Guard]
    region: Sequence[str]
    backend: str
    image: str
    posture: Posture
    codex: StrPath
    codex_version: str
    notify: str
    notify_format: Literal["auto", "slack", "json"]


def start(
    task: str,
    *,
    repo: StrPath | None = None,
    base: str | None = None,
    branch: str | None = None,
    include_dirty: bool = False,
    workspace: StrPath | None = None,
    scratch: bool = False,
    trusted: bool = False,
    untrusted: bool = False,
    on_event: Listener | None = None,
    cancellation: Cancellation | None = None,
    **options: Unpack[Options],
) -> RunRecord:
    """Take one task through the whole lifecycle, as `runner start` does in the folder ``repo``.

    Every outcome is returned as a record. `UsageError` and `Refusal` are raised only before there is a run.
    In the main thread, and without a ``cancellation`` of yours, Ctrl-C, SIGTERM and SIGHUP cancel the run.
    """
    cwd = Path(repo or ".").expanduser().absolute()
    if not cwd.is_dir():
        raise UsageError("bad_option", f"{cwd} is not a folder", "check the `repo` argument")
    folder = Path(workspace) if workspace is not None else None
    request = Request(
        checked_task(task), cwd, dict(options), base, branch, include_dirty, folder, scratch, trusted, untrusted
    )
    home = Home.current()
    return execute_plan(home, Preflight(request, home).plan(), on_event, cancellation)
