"""E2B: a microVM at a third party, for snippets alone. It shares no folder, so files travel there and back."""

from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from runner.errors import Refusal
from runner.sandbox.protocol import (
    GUEST_WORKSPACE,
    BackendInfo,
    Capabilities,
    Handle,
    NotInstalled,
    Requirements,
    Sandbox,
    Spec,
)
from runner.units import MIB

MEMORY_STEP = 128 * MIB
# A template's user may become root, and only E2B decides how its machine is set up.
NOT_ENFORCED = ("no_root_in_guest", "read_only_root", "no_new_privileges", "drop_capabilities", "seccomp")


class E2B:
    capabilities = Capabilities(runs_images=True, remote=True)

    def preflight(self, requirements: Requirements) -> BackendInfo:
        """A machine is paid for, so none is started here."""
        try:
            sdk = version("e2b")
        except PackageNotFoundError:
            fix = "in the runner's clone: pip install '.[e2b]'"
            raise NotInstalled("no_sandbox", "E2B's SDK is not installed", fix) from None
        from runner.sandbox.e2b.service import account, machines_of, translated_errors

        limits = requirements.limits
        if "memory" in limits.required and limits.memory < MEMORY_STEP:
            raise Refusal("limit_not_enforced", "e2b cannot hold a guest to less than 128 MiB", "raise --memory")
        if limits.cpus and limits.cpus % 1:
            raise Refusal("limit_not_enforced", "e2b can give a guest only whole CPUs", "give --cpus a whole number")
        template = requirements.image or "base"
        details = {"template": template, "account": account()}
        with translated_errors("answer"):
            machines_of("nobody")  # a key that is refused could never confirm that it has left nothing behind
        return BackendInfo(backend="e2b", version=sdk, image=template, details=details, not_enforced=list(NOT_ENFORCED))

    def workspace_path(self, source: Path) -> str:
        return GUEST_WORKSPACE

    def create(self, info: BackendInfo, spec: Spec, remember: Callable[[Handle], None]) -> Sandbox:
        from runner.sandbox.e2b.sandbox import E2BSandbox

        return E2BSandbox.create(info, spec, remember)

    def attach(self, info: BackendInfo, name: str, folder: Path, handle: Handle) -> Sandbox:
        from runner.sandbox.e2b.sandbox import E2BSandbox

        return E2BSandbox(info, handle)
