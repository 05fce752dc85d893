"""Whether something of the user's own names a path. A guest can only choose among those, and never add one."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.store.places import is_same_place
from runner.units import MIB
from runner.workspace.git import Git, GitError

_TEXT_LIMIT = 4 * MIB
# Any project's documents may speak of these.
_MACHINE_STATE = ("/etc", "/run", "/var")


@dataclass(frozen=True)
class Mentions:
    commands: str
    """With the values of the variables that they are given."""
    programs: Sequence[Path]
    checkout: Path | None
    base: tuple[Git, str] | None
    """The commit that the user trusts, and a repository that has it."""

    def nearest(self, path: Path) -> Path | None:
        """The path itself, or the innermost folder around it that is named."""
        places = [path, *path.parents[:-1]]
        texts = {program: _start_of(program) for program in self.programs}
        own = "\n".join([self.commands, *texts.values()])
        is_state = any(map(path.is_relative_to, _MACHINE_STATE)) and not path.is_relative_to("/var/tmp")
        if not is_state:
            own += self._lines_of_base([spelling for place in places for spelling in self._spellings(place)])
        for place in places:
            if any(_has_path(own, spelling) for spelling in self._spellings(place)):
                return place
            if any(_is_part_of(place, program, text) for program, text in texts.items()):
                return place
        return None

    def _spellings(self, place: Path) -> list[str]:
        if self.checkout is None or self.checkout.is_relative_to(place):
            return [str(place)]
        # With one step up, since a subfolder's file has more of them.
        return [str(place), re.sub(r"^(\.\./)+", "../", os.path.relpath(place, self.checkout))]

    def _lines_of_base(self, spellings: Iterable[str]) -> str:
        lines = bytearray(b"\n")
        if self.base:
            git, commit = self.base
            patterns = [word for spelling in spellings if spelling.count("/") for word in ("-e", spelling)]
            with contextlib.suppress(GitError):  # also when nothing matches
                git.run("grep", "-FIh", *patterns, commit, sink=lambda it: lines.extend(it[: _TEXT_LIMIT - len(lines)]))
        return os.fsdecode(bytes(lines))


def programs_of(command: str) -> list[Path]:
    return [Path(found) for word in set(re.findall(r"[\w.+-]+", command)) if (found := shutil.which(word))]


def _has_path(text: str, spelling: str) -> bool:
    """As a whole: `/data` is in neither `/srv/data` nor `/data/other`."""
    before = "" if spelling.startswith("../") else r"(?<![\w.-])"
    return bool(re.search(rf"{before}{re.escape(spelling)}(?:/?(?![\w./-])|/[*$])", text))


def _is_part_of(place: Path, program: Path, text: str) -> bool:
    """It lies beside the program's real file, or beside its `bin`, and the program has its name."""
    folder = program.resolve().parent
    folders = (folder, folder.parent) if folder.name == "bin" else (folder,)
    if place.parent not in folders or place == folder or is_same_place(place.parent, Path.home()):
        return False
    return bool(re.search(rf"(?<![\w.-]){re.escape(place.name)}(?![\w.-])", text))


def _start_of(program: Path) -> str:
    try:
        with program.open("rb") as stream:
            return os.fsdecode(stream.read(_TEXT_LIMIT))
    except OSError:
        return ""
