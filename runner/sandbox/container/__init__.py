"""Docker and Podman: a hardened container with no network, whose connections a relay carries to the gateway."""

import shlex
from collections.abc import Callable
from pathlib import Path

from runner.errors import Refusal
from runner.sandbox.container.engine import Engine
from runner.sandbox.container.options import ContainerConfig, guest_ids
from runner.sandbox.container.sandbox import ContainerSandbox
from runner.sandbox.container.self_test import run_self_test
from runner.sandbox.disk import with_common_limits
from runner.sandbox.protocol import GUEST_WORKSPACE, BackendInfo, Capabilities, Handle, Requirements, Sandbox, Spec
from runner.sandbox.stdio.client import linux_machine

IMAGE_REPOSITORY = "localhost/sandboxed"
DEFAULT_IMAGE = f"{IMAGE_REPOSITORY}:default"


class _Containers:
    name: str
    capabilities = Capabilities(runs_images=True, builds_images=True, loads_seccomp_profiles=True)

    def preflight(self, requirements: Requirements) -> BackendInfo:
        engine = Engine.find(self.name)
        name = self.name
        build = f"runner image build --backend {self.name}"
        if engine.rootless and not engine.is_podman:
            message = "rootless Docker lets only a container's root write your files, and a guest is never root"
            raise Refusal("no_sandbox", message, "use rootless Podman, or bubblewrap")
        wanted = requirements.image or DEFAULT_IMAGE
        image = engine.inspect("image", wanted)
        if image is None:
            fix = f"{name} pull {shlex.quote(wanted)}" if requirements.image else f"{build}, or name one with --image"
            raise Refusal("no_image", f"{name} does not have the image {wanted}", fix)
        uid, gid = guest_ids()
        untried = ContainerConfig(
            engine=engine, image=image["Id"], uid=uid, gid=gid, seccomp=requirements.limits.seccomp
        )
        config, has_perl = run_self_test(untried, requirements, wanted)
        if requirements.network and not has_perl:
            if not (beside := engine.inspect("image", DEFAULT_IMAGE)) or beside["Id"] == image["Id"]:
                message = f"{wanted} has no Perl for the network relay, and there is no default image to run that in"
                raise Refusal("no_image", message, f"{build}, or add perl to the image")
            config.relay_image = beside["Id"]
        unenforced = [limit for limit in ("memory", "processes") if limit not in config.limit_mechanisms]
        return BackendInfo(
            backend=name,
            version=engine.version,
            machine=linux_machine(image["Architecture"]),
            musl=config.musl,
            image=f"{wanted} ({image['Id'].removeprefix('sha256:')[:12]})",
            toolchain=image["Id"],
            details=config.model_dump(mode="json"),
            not_enforced=list(config.not_enforced),
            warnings=[f"{name} cannot limit the guest's {' or '.join(unenforced)} here"] if unenforced else [],
        )

    def workspace_path(self, source: Path) -> str:
        return GUEST_WORKSPACE

    def create(self, info: BackendInfo, spec: Spec, remember: Callable[[Handle], None]) -> Sandbox:
        return with_common_limits(ContainerSandbox.create(ContainerConfig(**info.details), spec, remember), info, spec)

    def attach(self, info: BackendInfo, name: str, folder: Path, handle: Handle) -> Sandbox:
        return ContainerSandbox(ContainerConfig(**info.details), name, handle)


class Docker(_Containers):
    name = "docker"


class Podman(_Containers):
    name = "podman"
