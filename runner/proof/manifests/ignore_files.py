"""Ignore files, which some linters obey. A change steers them only if it may hide a committed file."""

import fnmatch
import re
from collections import Counter

from runner.proof.files import Files

NAMES = (".gitignore", ".ignore")
OBEYED_BY = frozenset({"ruff", "black", "prettier", "biome"})

_UNKNOWN_TO_FNMATCH = re.compile(r"\\|\[[\^:]|\{")
_MOST_PATTERNS = 300


def merge(base: str, result: str, files: Files) -> str:
    before, after = (Counter(text.removeprefix("\ufeff").splitlines()) for text in (base, result))
    added = [line for line in after - before if not line.startswith(("#", "!"))]
    no_longer_excepted = [line[1:] for line in before - after if line.startswith("!")]
    patterns = [*added, *no_longer_excepted]
    names = {name for path in files.entries for name in path.split("/")}
    may_hide = len(patterns) > _MOST_PATTERNS or any(_may_match(pattern, names) for pattern in patterns)
    return base if may_hide else result


def _may_match(pattern: str, names: set[str]) -> bool:
    parts = {part for part in pattern.strip().split("/") if part}
    if _UNKNOWN_TO_FNMATCH.search(pattern):
        return True
    return bool(parts) and all(fnmatch.filter(names, part) for part in parts)
