"""Docker Sandboxes: a microVM whose own network is denied, and whose connections a relay carries to the gateway.

Nothing here changes a global setting or rule of sbx, or restarts its daemon: other sandboxes share them.
"""

import os
import platform
from collections.abc import Callable
from pathlib import Path

from runner.errors import Refusal
from runner.sandbox.disk import with_common_limits
from runner.sandbox.protocol import BackendInfo, Capabilities, Handle, Requirements, Sandbox, Spec
from runner.sandbox.sbx.cli import TURN_OFF_SSH, Sbx
from runner.sandbox.sbx.layout import refuse_colon
from runner.sandbox.sbx.sandbox import LEAST_MEMORY, SbxConfig, SbxSandbox, most_memory
from runner.sandbox.sbx.stored_secret import STORE_ONE, find_provider
from runner.sandbox.stdio.client import linux_machine
from runner.units import format_size

_USE_STORED = "runner start --backend sbx --auth none --backend-auth TASK"


class DockerSandboxes:
    capabilities = Capabilities(runs_images=True, stores_secret=True)

    def preflight(self, requirements: Requirements) -> BackendInfo:
        """A VM takes seconds to start, so only the daemon is asked here. The run's own probe proves the rest."""
        sbx, version = Sbx.connect()
        _refuse_unsupported(requirements)
        if os.environ.get("SSH_AUTH_SOCK"):
            setting = sbx.try_call("settings", "get", "ssh.agentForwardingEnabled")
            if setting.stdout.split()[:1] == [b"true"]:
                raise Refusal("ssh_agent_forwarded", "sbx forwards your SSH agent into every guest", TURN_OFF_SSH)
        config = SbxConfig(sbx=sbx, template=requirements.image)
        provider = None
        if requirements.backend_auth:
            provider, config.model_host = find_provider(config)
        return BackendInfo(
            backend="sbx",
            version=version,
            machine=linux_machine(platform.machine()),
            image=requirements.image,
            toolchain=f"{version} {requirements.image or ('codex' if provider else 'shell')}",
            warnings=_warnings(requirements),
            details=config.model_dump(mode="json"),
            model_provider=provider,
            after_401=[STORE_ONE] if provider else [_USE_STORED],
            not_enforced=["read_only_root", "no_new_privileges", "drop_capabilities", "seccomp"],
        )

    def workspace_path(self, source: Path) -> str:
        return str(source)

    def create(self, info: BackendInfo, spec: Spec, remember: Callable[[Handle], None]) -> Sandbox:
        config = SbxConfig(**info.details)
        sandbox = SbxSandbox(config.sbx, spec.name, {})
        sandbox.provision(config, spec, remember)
        return with_common_limits(sandbox, info, spec)

    def attach(self, info: BackendInfo, name: str, folder: Path, handle: Handle) -> Sandbox:
        return SbxSandbox(SbxConfig(**info.details).sbx, name, handle)


def _warnings(requirements: Requirements) -> list[str]:
    warnings = []
    limits = requirements.limits
    if "memory" in limits.required and limits.memory > most_memory():  # a smaller VM still keeps to the limit
        warnings.append(f"the guest gets {format_size(most_memory())} of memory: sbx allows 75% of the host's at most")
    state = requirements.cache.parent
    if " " in str(state) and not requirements.snippet:
        warnings.append(
            f"an sbx guest works below {state}, and the space in that path breaks some builds; "
            "once your open runs are closed, set RUNNER_HOME to a folder without one"
        )
    return warnings


def _refuse_unsupported(requirements: Requirements) -> None:
    limits = requirements.limits
    if "memory" in limits.required and limits.memory < LEAST_MEMORY:
        raise Refusal("limit_not_enforced", "sbx cannot hold a guest to less than 512 MiB", "raise --memory")
    if limits.cpus and limits.cpus % 1:
        raise Refusal("limit_not_enforced", "sbx can give a guest only whole CPUs", "give --cpus a whole number")
    if "processes" in limits.required:
        raise Refusal("limit_not_enforced", "sbx cannot limit a guest's processes", "leave out --processes")
    refuse_colon(requirements.cache.parent)
    if requirements.in_place and requirements.checkout:
        refuse_colon(requirements.checkout)
        if os.path.lexists(requirements.checkout / ".git"):
            message = "sbx cannot hide a repository's config, which may hold a token, in a folder edited in place"
            raise Refusal("bad_workspace", message, "use --worktree, or another --backend")
