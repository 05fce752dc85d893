"""The user's own Codex home. Its files are read here, and never mounted."""

import os
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runner.errors import UsageError
from runner.files import decode_as_saved

RESERVED_VARIABLES = ("CODEX_HOME", "CODEX_API_KEY")


def codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser().absolute()


def private_places() -> dict[Path, str]:
    return {
        Path.home() / ".codex": "your Codex home",
        codex_home(): "your Codex home",
        codex_home() / "auth.json": "your login",
    }


def skill_folders() -> list[Path]:
    return [Path.home() / ".agents/skills", codex_home() / "skills"]


def bundled_package() -> Path | None:
    """The folder of the `openai-codex-cli-bin` wheel."""
    spec = find_spec("codex_cli_bin")
    return Path(spec.origin).resolve().parent if spec and spec.origin else None


def bundled_tools() -> Path | None:
    package = bundled_package()
    return package / "codex-resources" if package else None


def host_config() -> dict[str, Any]:
    """`config.toml` with its chosen profile applied. Only defaults come from it, so a broken one counts as empty."""
    try:
        config = tomllib.loads(decode_as_saved((codex_home() / "config.toml").read_bytes(), "config.toml"))
        return config | dict(config.get("profiles", {}).get(config.get("profile"), {}))
    except (OSError, ValueError, TypeError, AttributeError, UsageError):
        return {}
