"""What a setting declares about itself: its trust, its commands and its help."""

import enum
import functools
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from runner.config.help_groups import HelpGroup

Command = Literal[
    "start", "continue", "doctor", "batch", "serve", "check", "verify", "prepare", "apply", "shell", "auth refresh"
]
TASK_COMMANDS: tuple[Command, ...] = ("start", "continue", "doctor", "batch", "serve")


class Trust(enum.Enum):
    """What a setting needs before it takes effect."""

    PRIVATE = enum.auto()
    """As `NEEDS_TRUST`, and an untrusted run gets it only from the command line, since it gives away what is yours."""
    NEEDS_TRUST = enum.auto()
    """`runner.toml` may set it only in a trusted repository."""
    LOWER_ONLY = enum.auto()
    """A limit, which an untrusted `runner.toml` may lower."""
    HARMLESS = enum.auto()
    """Any `runner.toml` may set it, since it widens nothing that a guest can reach."""


@dataclass(frozen=True)
class Declaration:
    help: str
    trust: Trust = Trust.PRIVATE
    commands: Collection[Command] = TASK_COMMANDS
    group: HelpGroup = HelpGroup.OTHER
    metavar: str = "NAME"
    flag: str | None = None
    """Default: the key, with dashes."""
    is_path: Callable[[str], bool] | None = None
    """Whether a value names a file or a folder."""
    agents: Collection[str] | None = None
    """The agents that have this setting. ``None`` stands for all."""

    def is_for(self, agent: str) -> bool:
        return self.agents is None or agent in self.agents

    def flag_for(self, key: str) -> str:
        return self.flag or f"--{key.replace('_', '-')}"

    def with_absolute_paths(self, value: Any, folder: Path) -> Any:
        if isinstance(value, list):
            return [self.with_absolute_paths(item, folder) for item in value]
        if value and self.is_path and self.is_path(value):
            return os.path.abspath(folder / os.path.expanduser(value))
        return value

    def as_field(self, default: Any) -> Any:
        field: Any = Field(default, description=self.help)
        field.metadata.append(self)
        return field


def always(value: str) -> bool:
    """For ``is_path``."""
    return True


def setting(
    default: Any,
    help: str,
    *,
    trust: Trust = Trust.PRIVATE,
    also: tuple[Command, ...] = (),
    group: HelpGroup = HelpGroup.OTHER,
    metavar: str = "NAME",
    flag: str | None = None,
    is_path: Callable[[str], bool] | None = None,
    agents: Collection[str] | None = None,
) -> Any:
    """A field of `Settings`. Every command that runs a task gets its flag, and ``also`` names the others that do."""
    return Declaration(help, trust, (*TASK_COMMANDS, *also), group, metavar, flag, is_path, agents).as_field(default)


@functools.cache
def declarations_of(model: type[BaseModel]) -> dict[str, Declaration]:
    """By key. A field that declares nothing gets the strictest trust."""
    return {
        key: next((item for item in field.metadata if isinstance(item, Declaration)), Declaration(help=""))
        for key, field in model.model_fields.items()
    }
