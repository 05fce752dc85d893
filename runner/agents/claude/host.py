"""The user's own Claude Code folder. Its settings are read here. Its login never is, and no guest sees either."""

import json
import os
from pathlib import Path
from typing import Any

RESERVED_VARIABLES = ()
"""A project may need Anthropic's variables under another agent, so the adapter refuses them for its own runs."""


def config_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute()


def private_places() -> dict[Path, str]:
    return {
        Path.home() / ".claude": "your Claude Code folder",
        config_folder(): "your Claude Code folder",
        Path.home() / ".claude.json": "your Claude Code login",
        config_folder() / ".claude.json": "your Claude Code login",
        config_folder() / ".credentials.json": "your Claude Code login",
    }


def skill_folders() -> list[Path]:
    return [config_folder() / "skills"]


def bundled_tools() -> None:
    return None


def settings_file() -> Path:
    return config_folder() / "settings.json"


def host_settings() -> dict[str, Any]:
    """Only defaults come from them, so a broken file counts as empty."""
    try:
        settings = json.loads(settings_file().read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return settings if isinstance(settings, dict) else {}
