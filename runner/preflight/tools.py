"""Preflight for the sandbox that a run gets, and its limits."""

from pathlib import Path

from runner.agents import registry
from runner.config.layers import default_memory
from runner.config.settings import Settings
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
    requirements = Requirements(
        limits=limits_for(settings),
        hidden=list(grants.hidden_places(home)),
        checkout=checkout,
        cache=home.cache,
        bundled_tools=registry.bundled_tools(),
        image=settings.image,
        backend_auth=settings.backend_auth,
        inner_sandbox=settings.posture == "workspace-write",
        overlays=bool(settings.setup or settings.services),
        in_place=in_place,
    )
    return backends.choose(settings.backend, requirements)
