"""One project in a tree, with the commands that set it up and check it."""

import shlex
from dataclasses import dataclass, field

from runner.features.init.tree import ROOT, Folder


@dataclass
class Project:
    tool: str
    folder: Folder
    setup: list[str] = field(default_factory=list)
    verify: list[str] = field(default_factory=list)
    suggested: list[str] = field(default_factory=list)
    """Checks that may repeat the others, or need more set-up. They are written as comments."""
    sources: list[str] = field(default_factory=list)
    """Its requirements files."""
    is_package: bool = False
    """Whether pip installs the folder itself."""
    test_report: str | None = None
    """The JUnit reports that its checks write, as a gitignore pattern from its folder."""
    setup_for_any_index: list[str] = field(default_factory=list)
    """To take the place of a set-up that works only with the lock file's own index."""

    def at_root(self, command: str) -> str:
        """The command as `runner.toml` needs it, whose commands run at the root."""
        name = str(self.folder) if str(self.folder)[0].isalnum() else f"./{self.folder}"
        return command if self.folder == ROOT else f"cd {shlex.quote(name)} && {command}"
