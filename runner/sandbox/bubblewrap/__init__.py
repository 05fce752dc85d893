"""bubblewrap: Linux namespaces around the user's own toolchains, with no daemon and no root.

A sandbox is a list of mounts. Each command gets new namespaces over them, which end with the command.
"""

import sys
from collections.abc import Callable
from pathlib import Path

from runner.sandbox.bubblewrap import seccomp
from runner.sandbox.bubblewrap.limits import describe_mechanisms
from runner.sandbox.bubblewrap.overlays import can_overlay_downloads, overlays_work
from runner.sandbox.bubblewrap.program import find_working, require_nesting
from runner.sandbox.bubblewrap.root import HostView
from runner.sandbox.bubblewrap.sandbox import BubblewrapSandbox
from runner.sandbox.bubblewrap.toolchains import find_toolchains
from runner.sandbox.disk import with_common_limits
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


class Bubblewrap:
    capabilities = Capabilities()

    def preflight(self, requirements: Requirements) -> BackendInfo:
        if sys.platform != "linux":
            raise NotInstalled("no_sandbox", "bubblewrap needs Linux", "run the runner on Linux")
        program, version = find_working(requirements.bundled_tools)
        if requirements.inner_sandbox:
            require_nesting(program)
        view = HostView(program, find_toolchains(requirements.hidden, requirements.checkout), "off")
        view.tools.overlays_downloads = not requirements.snippet and can_overlay_downloads(program, view.tools)
        if requirements.limits.seccomp == "default" and seccomp.is_available():
            view.seccomp = "strict" if requirements.snippet else "nesting"
        return BackendInfo(
            backend="bubblewrap",
            version=version,
            toolchain=view.tools.fingerprint,
            overlays=requirements.overlays and overlays_work(program, requirements),
            details=view.as_json(),
            not_enforced=view.not_enforced,
            shows=[] if requirements.snippet else view.shows,
            limits_by="" if requirements.snippet else describe_mechanisms(requirements.limits),
        )

    def workspace_path(self, source: Path) -> str:
        return GUEST_WORKSPACE

    def create(self, info: BackendInfo, spec: Spec, remember: Callable[[Handle], None]) -> Sandbox:
        sandbox = BubblewrapSandbox.create(HostView.from_json(info.details), spec, remember)
        return with_common_limits(sandbox, info, spec, sandbox.unlinked_bytes)

    def attach(self, info: BackendInfo, name: str, folder: Path, handle: Handle) -> Sandbox:
        return BubblewrapSandbox(folder, handle)
