"""The files of `--hidden-tests`."""

from pathlib import Path

from runner.errors import Refusal
from runner.guest_tree import Entry, GuestTree
from runner.units import MIB, format_size
from runner.workspace.git import Git, nul_joined

_MOST_FILES = 5000
_LIMIT = 100 * MIB
_NO_TESTS = (".git", "__pycache__", ".pytest_cache", ".DS_Store")


def files_in(folder: Path) -> list[Entry]:
    """Raises `Refusal` for a folder that cannot be laid over a result."""

    def refusal(cause: str, fix: str) -> Refusal:
        return Refusal("bad_hidden_tests", f"--hidden-tests {folder} {cause}", fix)

    if not folder.is_dir():
        raise refusal("is not a folder", "check the path")
    files = []
    for entry in GuestTree(folder.resolve()).walk(enter=lambda inner: inner.name not in _NO_TESTS):
        if entry.is_folder or entry.name in _NO_TESTS:
            continue
        if not entry.is_file:
            raise refusal(f"holds {entry.path}, which is a link or a special file", "put the file itself there")
        files.append(entry)
        if len(files) > _MOST_FILES:
            break
    if len(files) > _MOST_FILES or sum(entry.stat.st_size for entry in files) > _LIMIT:
        raise refusal(f"holds more than {_MOST_FILES} files or {format_size(_LIMIT)}", "name a folder of tests alone")
    if not files:
        raise refusal("holds no file", "lay it out like the project, as in DIR/tests/test_more.py")
    return files


def store(git: Git, folder: Path, index: Path) -> str:
    """The id of a tree that holds them, as they are now."""
    index.unlink(missing_ok=True)
    git = git.on(folder.resolve(), index)
    git.run("update-index", "--add", "-z", "--stdin", stdin=nul_joined(entry.path for entry in files_in(folder)))
    return git.text("write-tree")
