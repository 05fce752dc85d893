"""What a check reaches: its programs, and the scripts, goals and files that tell them what to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from runner.proof import programs


@dataclass
class Reach:
    """Paths are relative to the root. One may be absent from the base, where a result could add it."""

    programs: set[str] = field(default_factory=set)
    commands: set[str] = field(default_factory=set)
    """Those programs that it is seen to start, as opposed to those that a script only names."""
    modules: set[str] = field(default_factory=set)
    """Run as `python -m`, which looks in the current folder first."""
    folders: set[str] = field(default_factory=set)
    """Where its commands run."""
    scripts: set[str] = field(default_factory=set)
    """Those that judge the code, as opposed to being it."""
    configs: set[str] = field(default_factory=set)
    tests: set[str] = field(default_factory=set)
    """Files, folders and globs that a test runner is given."""
    package_scripts: set[tuple[str, str]] = field(default_factory=set)
    """Each `package.json` with a name."""
    workspace_scripts: set[str] = field(default_factory=set)
    """Names and globs of the scripts that are run in every package, and so in a new one too."""
    goals: set[tuple[str, str]] = field(default_factory=set)
    """Each Makefile with a goal. The default goal is the empty one."""
    words: set[str] = field(default_factory=set)

    @classmethod
    def of_all(cls, reaches: Sequence["Reach"]) -> "Reach":
        return cls(*(set().union(*(getattr(reach, part.name) for reach in reaches)) for part in fields(cls)))

    @property
    def runs_code(self) -> bool:
        """Unless each command is known to only read."""
        return not self.programs <= programs.READERS | programs.PACKAGE_MANAGERS | {"make"}

    def mentions(self, text: str) -> bool:
        return any(text in word for word in self.words)
