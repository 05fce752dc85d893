"""The pinned agents that `.ci/agents` installs. One that is on this machine's PATH is never used."""

import os
from pathlib import Path


class Missing(Exception):
    """The tests take this for a skip, unless `CI` is set."""


def pinned(name: str) -> Path:
    """`claude` or `opencode`. It is alone in its folder, so that folder can go on a PATH."""
    program = Path(os.environ.get("SANDBOXED_TEST_AGENTS") or "/var/cache/sandboxed/agents", name, name)
    if not program.exists():
        raise Missing(f"{program} is not installed: run .ci/agents")
    return program
