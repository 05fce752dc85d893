"""Which refs have a commit in their history.

`git for-each-ref --contains` walks the history anew for each ref, which takes minutes with 50,000 of both.
Here it is walked once.
"""

from collections import defaultdict
from collections.abc import Iterable

from runner.workspace.git import Git, GitError, lines


def refs_holding(git: Git, commit: str, *namespaces: str) -> list[str]:
    """In the order of their names. ``commit`` is a whole id. Raises `GitError` if the repository lacks it."""
    tips = _peeled(git, git.refs(*namespaces))
    try:
        holding = _with_descendants(git, commit, set(tips.values()))
    except GitError:  # damage under any one ref stops that walk, whereas the slow way passes over it
        return list(git.refs(f"--contains={commit}", *namespaces))
    return [ref for ref, tip in tips.items() if tip in holding]


def is_held(git: Git, commit: str, *namespaces: str) -> bool:
    """Most often a ref is at the commit itself, and then no history is read."""
    return commit in git.refs(*namespaces).values() or bool(refs_holding(git, commit, *namespaces))


def _peeled(git: Git, targets: dict[str, str]) -> dict[str, str]:
    """The commit of each ref that leads to one, through any number of tags."""
    asked = lines(f"{target}^{{commit}}" for target in targets.values())
    answers = git.text("cat-file", "--batch-check=%(objectname)", "--buffer", stdin=asked).splitlines()
    return {ref: tip for ref, tip in zip(targets, answers, strict=True) if not tip.endswith(" missing")}


def _with_descendants(git: Git, commit: str, tips: Iterable[str]) -> set[str]:
    """Those on the way to ``tips``. `--ancestry-path` finds the same, but is quadratic where commits share a date."""
    children = defaultdict(list)
    for row in git.text("rev-list", "--parents", "--stdin", stdin=lines([*tips, f"^{commit}"])).splitlines():
        child, *parents = row.split(" ")
        for parent in parents:
            children[parent].append(child)
    found = {commit}
    pending = [commit]
    while pending:
        later = children.pop(pending.pop(), [])
        found.update(later)
        pending += later
    return found
