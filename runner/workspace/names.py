"""File names that mean something to git, as any system may spell them."""

import re

# macOS's HFS+ passes over these when it compares names.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def is_dot_git(name: str) -> bool:
    """Whether a disk that ignores case would give this entry to a git that looks for `.git`."""
    return _INVISIBLE.sub("", name).lower() == ".git"
