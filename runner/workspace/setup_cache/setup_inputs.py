"""A commit's files, and which of them a set-up is said to depend on."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from runner.workspace.git import Git
from runner.workspace.index import GITLINK

# Tools pick these up without being told, so a new one changes a set-up whose author could not have listed it.
_ALWAYS = re.compile(
    r"[^/]*\.lock[bd]?|[^/]*[-.]lock\.(json|ya?ml)|pylock[^/]*\.toml|(requirements|constraints)[^/]*\.(txt|in)"
    r"|pyproject\.toml|setup\.(py|cfg)|(uv|hatch|poetry)\.toml|MANIFEST\.in|hatch_build\.py|pdm_build\.py"
    r"|package\.json|npm-shrinkwrap\.json|pnpm-workspace\.yaml|binding\.gyp|\.(npmrc|yarnrc(\.yml)?|pnpmfile\.cjs)"
    r"|Cargo\.toml|rust-toolchain(\.toml)?|go\.(sum|mod|work)|Gemfile|pom\.xml"
    r"|\.(python|node|ruby)-version|\.nvmrc|\.tool-versions|\.git(ignore|attributes|modules)"
)


@dataclass(frozen=True)
class CommitFiles:
    commit: str
    entries: dict[str, str]
    """Each file, link and submodule, with its mode and id."""

    @classmethod
    def of(cls, git: Git, commit: str) -> "CommitFiles":
        lines = (line.partition("\t") for line in git.fields("ls-tree", "-r", "-z", commit))
        return cls(commit, {path: details for details, _, path in lines})

    @cached_property
    def folders(self) -> set[str]:
        """The root is the empty name."""
        innermost = {path.rpartition("/")[0] for path in self.entries}
        return {"", *innermost, *(parent for folder in innermost for parent in parents_of(folder))}

    @property
    def submodules(self) -> list[str]:
        return [path for path, details in self.entries.items() if details.startswith(GITLINK)]

    def inputs(self, globs: Sequence[str]) -> dict[str, str]:
        """The entries that these gitignore patterns cover, and those that always count."""
        always = (path for path in self.entries if _ALWAYS.fullmatch(path.rpartition("/")[2]))
        return {path: self.entries[path] for path in (*_covered(globs, self.entries), *always, *self.submodules)}


def unmatched(globs: Sequence[str], paths: Collection[str]) -> list[str]:
    """The globs that name no file. One that starts with `!` only takes away, so it needs another beside it."""
    adding = [glob for glob in globs if not glob.startswith("!")]
    return [glob for glob in adding or globs if not any(_covered([glob], paths))]


def parents_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _covered(globs: Sequence[str], paths: Iterable[str]) -> Iterator[str]:
    if globs:
        from pathspec import GitIgnoreSpec

        spec = GitIgnoreSpec.from_lines(re.sub(r"^(!?)\./", r"\1/", glob) for glob in globs)
        # The matcher's wildcards stop at a line feed, which git allows in a name.
        yield from (path for path in paths if spec.match_file(path.replace("\n", " ")))
