"""Choosing the back end for a snippet. Preflight costs more than most snippets do, so its answer is kept a while."""

import os
import shutil
import time
from pathlib import Path

from runner.agents import registry
from runner.preflight import grants, inside_codex
from runner.sandbox import backends
from runner.sandbox.protocol import BackendInfo, Requirements
from runner.snippets.settings import SnippetSettings
from runner.store.home import Home

_FRESH_S = 60
_MOST_KEPT = 32
_kept: dict[str, tuple[float, BackendInfo]] = {}


def choose(settings: SnippetSettings, home: Home) -> BackendInfo:
    # The environment decides which toolchains are seen, which engine is asked, and what must stay hidden.
    key = repr(
        (settings.backend, settings.image, settings.limits, bool(settings.allow_host), home.root, dict(os.environ))
    )
    if (kept := _kept.get(key)) and time.monotonic() < kept[0]:
        return kept[1]
    if refusal := inside_codex.refusal():
        raise refusal
    requirements = Requirements(
        limits=settings.limits,
        hidden=list(grants.hidden_places(home)),
        checkout=None,
        cache=home.cache,
        bundled_tools=_bundled_tools(),
        image=settings.image,
        snippet=True,
        network=bool(settings.allow_host),
    )
    info = backends.choose(settings.backend, requirements)
    if len(_kept) >= _MOST_KEPT:
        _kept.clear()
    _kept[key] = (time.monotonic() + _FRESH_S, info)
    return info


def forget() -> None:
    """After a sandbox broke: what preflight found may have changed."""
    _kept.clear()


def _bundled_tools() -> Path | None:
    return None if shutil.which("bwrap") else registry.bundled_tools()
