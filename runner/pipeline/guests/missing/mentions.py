"""Whether something of the user's own names a path. A guest can only choose among those, and never add one."""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Sequence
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
    """Those that the commands name."""
    checkout: Path | None
    base: tuple[Git, str] | None
    """The commit that the user trusts, and a repository that has it."""
    other_programs: Sequence[Path] = ()
    """A guest can read these and say that it ran them, so each counts only if the base names it."""

    def nearest(self, paths: Sequence[Path]) -> dict[Path, Path]:
        """For each that has one: the path itself, or the innermost folder around it that is named."""
        places = {place: self._spellings(place) for path in paths for place in (path, *path.parents) if place.name}
        texts = {program.resolve(): _start_of(program) for program in (*self.programs, *self._programs_of_base())}
        # A compiled program names every place that it might read, as git does /etc/gitconfig.
        own = "\n".join([self.commands, *(text for text in texts.values() if text.startswith("#!"))])
        # Only by their first parts, since a guest's long paths would not fit in git's arguments.
        in_base = self._in_base({_first_part(spelling) for spellings in places.values() for spelling in spellings})

        def is_named(place: Path) -> bool:
            is_state = any(map(place.is_relative_to, _MACHINE_STATE)) and not place.is_relative_to("/var/tmp")
            sources = [own] if is_state else [own, in_base]
            if any(_has_path(text, spelling) for text in sources for spelling in places[place]):
                return True
            return any(_is_part_of(place, program, text) for program, text in texts.items())

        named = set(filter(is_named, places))
        # The innermost comes last, and wins.
        return {path: place for path in paths for place in (*reversed(path.parents), path) if place in named}

    def _spellings(self, place: Path) -> list[str]:
        if self.checkout is None or self.checkout.is_relative_to(place):
            return [str(place)]
        # With one step up, since a subfolder's file has more of them.
        return [str(place), re.sub(r"^(\.\./)+", "../", os.path.relpath(place, self.checkout))]

    def _programs_of_base(self) -> list[Path]:
        names = self._in_base({program.stem for program in self.other_programs}, "-ow").split()
        return [program for program in self.other_programs if program.stem in names]

    def _in_base(self, texts: Collection[str], *options: str) -> str:
        """What `git grep` prints for them."""
        lines = bytearray()
        if self.base and texts:
            git, commit = self.base
            arguments = ["-FIh", *options, *(word for text in texts for word in ("-e", text)), commit]
            with contextlib.suppress(GitError):  # also when nothing matches
                git.run("grep", *arguments, sink=lambda it: lines.extend(it[: _TEXT_LIMIT - len(lines)]))
        return os.fsdecode(bytes(lines))


def programs_of(command: str) -> list[Path]:
    return [Path(found) for word in set(re.findall(r"[\w.+-]+", command)) if (found := shutil.which(word))]


def _first_part(spelling: str) -> str:
    return "/".join(spelling.split("/")[:2])


def _has_path(text: str, spelling: str) -> bool:
    """As a whole: `/data` is in neither `/srv/data` nor `/data/other`."""
    before = "" if spelling.startswith("../") else r"(?<![\w.-])"
    return spelling in text and bool(re.search(rf"{before}{re.escape(spelling)}(?:/?(?![\w./-])|/[*$])", text))


def _is_part_of(place: Path, program: Path, text: str) -> bool:
    """It lies beside the program's real file, or beside its `bin`, and the program has its name."""
    folder = program.parent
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
