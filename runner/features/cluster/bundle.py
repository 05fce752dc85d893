"""The repository's way to a node: one bundle of what the batch's bases reach, unpacked there once."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

from runner.features.cluster.wire import CHUNK, Order
from runner.files import private_folder, remove_tree
from runner.store.home import Home
from runner.store.locks import exclusively
from runner.workspace.git import Git
from runner.workspace.private_git import write_git_dir, write_refs
from runner.workspace.source import Source

_UNPACK_WAIT_S = 3600


def pack(home: Home, source: Source, bases: Collection[str]) -> Iterator[bytes]:
    """The refs that a bundle needs are made in a git directory of our own, and not in the user's."""
    assert source.git_dir
    with tempfile.TemporaryDirectory(dir=private_folder(home.cache)) as folder:
        git_dir = Path(folder)
        write_git_dir(git_dir, source, borrows=[source.git_dir / "objects"])
        write_refs(git_dir, {f"refs/bases/{base}": base for base in sorted(bases)})
        Git.at(git_dir).run("bundle", "create", "--quiet", git_dir / "bundle", "--all")
        with (git_dir / "bundle").open("rb") as stream:
            yield from iter(partial(stream.read, CHUNK), b"")


def shallow_commits(source: Source) -> str | None:
    path = source.git_dir and source.git_dir / "shallow"
    return path.read_text() if path and path.is_file() else None


def repository_on_node(home: Home, name: str) -> Path:
    return home.cache / "repositories" / f"{name}.git"


def unpack_once(home: Home, order: Order, fetch: Callable[[], Iterable[bytes]]) -> bool:
    """Whether this call did it. Only then has the bundle crossed the network."""
    git_dir = repository_on_node(home, order.repository)
    with exclusively(home.locks / "unpacking.lock", _UNPACK_WAIT_S):
        if git_dir.exists():
            return False
        draft = private_folder(git_dir.parent) / ".draft"
        remove_tree(draft)
        write_git_dir(draft, Source(kind="scratch", object_format=order.plan.source.object_format), bare=True)
        if order.shallow:
            (draft / "shallow").write_text(order.shallow)
        with (draft / "bundle").open("wb") as stream:
            stream.writelines(fetch())
        write_refs(draft, unbundle(Git.at(draft), draft / "bundle"))
        (draft / "bundle").unlink()
        draft.rename(git_dir)
        return True


def unbundle(git: Git, bundle: Path) -> dict[str, str]:
    """Import a bundle's objects, and return its refs."""
    pairs = (line.split(" ") for line in git.text("bundle", "unbundle", bundle).split("\n"))
    return {name: commit for commit, name in pairs}
