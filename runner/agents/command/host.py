"""The runner cannot know what a command keeps on the host. Its key is in a variable, which no guest inherits."""

from pathlib import Path

RESERVED_VARIABLES = ("RUNNER_AGENT_HOME", "RUNNER_PROMPT_FILE", "RUNNER_HANDOFF_FILE")


def private_places() -> dict[Path, str]:
    return {}


def skill_folders() -> list[Path]:
    return []


def bundled_tools() -> Path | None:
    return None
