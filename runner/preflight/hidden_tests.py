"""Preflight for `--hidden-tests`: no guest may be able to read them."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from runner.errors import Refusal
from runner.proof import hidden_files
from runner.proof.files import Files
from runner.store.home import Home
from runner.store.places import lies_in, relative_within
from runner.workspace.git import Git, lines
from runner.workspace.private_git import write_git_dir
from runner.workspace.source import Source

_MOVE = "move it to a folder of its own, outside the project"


def check_folder(folder: Path, source: Source, base: str | None, shown: Sequence[Path], home: Home) -> int:
    """How many files it holds. ``base`` is what the result is compared with. ``shown`` is all that a guest gets."""

    def refusal(cause: str, fix: str = _MOVE) -> Refusal:
        return Refusal("bad_hidden_tests", f"--hidden-tests {folder} {cause}", fix)

    count = len(hidden_files.files_in(folder))
    in_place = [source.root] if source.kind == "directory" and source.root else []
    for place in (*shown, *in_place, *filter(None, [source.git_dir])):
        if lies_in(folder, place) or lies_in(place, folder):
            raise refusal(f"overlaps {place}, which a guest can read")
    if lies_in(folder, home.root) or lies_in(home.root, folder):
        raise refusal("overlaps the runner's state")
    if source.root and source.git_dir and (inside := relative_within(folder, source.root)):
        git = Git(source.root).with_user_config()
        if git.attempt("check-ignore", "--quiet", "--", f"./{inside}/") is None:
            raise refusal("is in the checkout and not ignored, so git would hand it to a guest")
        if git.attempt("--literal-pathspecs", "rev-list", "-1", "--all", "--reflog", "--", inside):
            raise refusal("is in the repository's history, which a guest can read", "write new tests elsewhere")
    if known := _known_to_git(folder, source, base):
        raise refusal(f"holds {known}, which a guest can read in the repository", "use tests that were never committed")
    return count


def _known_to_git(folder: Path, source: Source, base: str | None) -> str | None:
    """A file that some commit, stash or index has. One that the base has at the same path is no secret."""
    if not source.git_dir:
        return None
    with tempfile.TemporaryDirectory(prefix="runner-hidden-") as scratch:
        # With no remote, so that a partial clone asks nobody for these objects.
        own, borrowing = Path(scratch, "own"), Path(scratch, "borrowing")
        write_git_dir(own, source)
        write_git_dir(borrowing, source, borrows=[source.git_dir / "objects"])
        hidden = Files(Git.at(own), hidden_files.store(Git.at(own), folder, own / "index")).entries
        git = Git.at(borrowing)
        # The base of a run in place is in that run's own git directory.
        bases = [it for it in {base, source.base_commit} if it and git.attempt("cat-file", "-e", it) is not None]
        public = {item for commit in bases for item in Files(git, commit).entries.items()}
        secret = {path: entry for path, entry in hidden.items() if (path, entry) not in public} or hidden
        answers = git.text("cat-file", "--batch-check", stdin=lines(entry.id for entry in secret.values()))
    is_there = (answer.split()[1] == "blob" and int(answer.split()[2]) > 1 for answer in answers.split("\n"))
    return next((path for path, there in zip(secret, is_there, strict=True) if there), None)
