"""The user's own Codex home. Its files are read here, and never mounted."""

import os
import tomllib
from pathlib import Path
from typing import Any

from runner.errors import UsageError
from runner.files import decode_as_saved


def codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser().absolute()


def host_config() -> dict[str, Any]:
    """`config.toml` with its chosen profile applied. Only defaults come from it, so a broken one counts as empty."""
    try:
        config = tomllib.loads(decode_as_saved((codex_home() / "config.toml").read_bytes(), "config.toml"))
        return config | dict(config.get("profiles", {}).get(config.get("profile"), {}))
    except (OSError, ValueError, TypeError, AttributeError, UsageError):
        return {}
