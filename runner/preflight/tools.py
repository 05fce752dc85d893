"""Preflight for what a run is carried out with: a sandbox, and a Codex that can run in it."""

from pathlib import Path

from runner.agents.codex import install
from runner.agents.codex.locate import Codex, bundled_package, in_package, locate, read_version, runs_in_any_linux
from runner.config.layers import default_memory
from runner.config.settings import Settings
from runner.errors import Refusal
from runner.preflight import grants
from runner.sandbox import backends
from runner.sandbox.protocol import BackendInfo, Limits, Requirements
from runner.store.home import Home


def limits_for(settings: Settings) -> Limits:
    return Limits(
        memory=settings.memory or default_memory(),
        cpus=settings.cpus,
        required=[name for name in ("memory", "cpus") if getattr(settings, name)],
        disk=settings.disk,
        seccomp=settings.seccomp,
        guards=list(settings.require),
        regions=settings.region,
    )


def find_sandbox(settings: Settings, home: Home, checkout: Path | None, *, in_place: bool = False) -> BackendInfo:
    package = bundled_package()
    requirements = Requirements(
        limits=limits_for(settings),
        hidden=list(grants.hidden_places(home)),
        checkout=checkout,
        cache=home.cache,
        bundled_tools=package / "codex-resources" if package else None,
        image=settings.image,
        backend_auth=settings.backend_auth,
        inner_sandbox=settings.posture == "workspace-write",
        overlays=bool(settings.setup),
        in_place=in_place,
    )
    return backends.choose(settings.backend, requirements)


def find_codex(settings: Settings, home: Home, offer: BackendInfo | None, *, may_install: bool) -> tuple[Codex, str]:
    """The program and its version. Unless it ``may_install``, the program may not be there yet.

    Where the host's own Codex cannot run in the guest, as on macOS, the guest gets the same version's Linux build.
    """
    wanted, machine = settings.codex_version, offer.machine if offer else None
    if settings.codex or not wanted:
        codex = locate(settings.codex)
        version = read_version(codex)
        if wanted and version != wanted:
            raise Refusal("no_codex", f"{codex.program} is Codex {version}, not {wanted}", "leave out --codex")
        if not machine or runs_in_any_linux(codex.program, machine):
            return codex, version
        wanted = version
    if found := install.installed(wanted, home.cache, machine):
        return found, wanted
    if may_install:
        return install.install(wanted, home.cache, machine), wanted
    return in_package(install.cache_folder(wanted, home.cache, machine)), wanted
