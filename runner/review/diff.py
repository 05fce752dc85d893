"""A result's patch, in a form that neither the guest's attributes nor the user's diff settings can change."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from runner.errors import Refusal, RunnerError
from runner.models import RunRecord
from runner.outcomes import State
from runner.review.file_part import FilePart
from runner.store.home import Home
from runner.store.records import load_record
from runner.text import some_of, storable
from runner.units import MIB
from runner.workspace.git import Git, GitError, git_version
from runner.workspace.private_git import tried_to_fetch, write_git_dir
from runner.workspace.saving.stored_result import PATCH_FILE, StoredResult, not_finished
from runner.workspace.source import Source


@dataclass(frozen=True)
class Patch:
    content: FilePart
    warning: str | None = None
    """Set when it is not the result's own: the run is still open, or the commits are gone."""

    def texts(self) -> Iterator[str]:
        return map(storable, self.content.texts())


def diff_text(record: RunRecord) -> str:
    """What the run changed. Binary files are only named, and bytes that are not UTF-8 are escaped."""
    with open_patch(record) as patch:
        return "".join(patch.texts())


@contextlib.contextmanager
def open_patch(record: RunRecord, *, binary: bool = False) -> Iterator[Patch]:
    """From the base to the result. With ``binary``, `git apply` rebuilds the result from it."""
    git_version()
    with contextlib.ExitStack() as files:
        so_far = None if binary else _of_open_run(record, files)
        yield so_far or _of_result(record, files, binary=binary)


def _of_result(record: RunRecord, files: contextlib.ExitStack, *, binary: bool = False) -> Patch:
    result = StoredResult.of(record)
    if result.exists():
        stream = files.enter_context(_spool())
        _from_git(result, binary, stream)
        return Patch(FilePart.whole(stream))
    gone = f"{result.git_dir} no longer holds the result"
    stored = Path(record.run_dir, PATCH_FILE)
    if not stored.is_file():
        raise Refusal("result_gone", gone, "if the repository has moved, move it back")
    warning = f"{gone}, so this is the run's {PATCH_FILE}, which is redacted and capped like a log"
    return Patch(FilePart.whole(files.enter_context(stored.open("rb"))), warning)


def _of_open_run(record: RunRecord, files: contextlib.ExitStack) -> Patch | None:
    """It has not been searched for the login yet, so it is redacted like a log."""
    if record.state not in (State.RUNNING, State.INTERRUPTED) or record.kind != "task":
        return None
    from runner.runs import ownership
    from runner.runs.logs import learn_secrets
    from runner.workspace.guest.work_so_far import WorkSoFar

    paths = Home(Path(record.run_dir).parent.parent).run(record.id)
    raw = files.enter_context(_spool())
    try:
        run = ownership.load(paths)
        if run.state.attempt.saved:
            return _of_result(run.record, files)
        if not run.record.attempts:
            return Patch(FilePart.whole(raw), f"no agent has started on this machine for run {record.id}")
        checkout = run.checkout
        with tempfile.TemporaryDirectory(prefix="runner-diff-") as folder:
            work = WorkSoFar(run.context.workspace, Path(folder), [*checkout.submodules, *checkout.overlays])
            tree = work.tree(checkout.start, checkout.after_setup)
            _diff_tree(Git.at(Path(folder, "git")).with_config({"core.bare": "true"}), checkout.base, tree, raw)
        learn_secrets(paths, run.context.agent, run.context.secrets)
        if not paths.private.is_dir():
            raise FileNotFoundError  # its secrets went with it
    except (OSError, RunnerError) as error:
        if not paths.private.is_dir():
            return _of_result(load_record(paths), files)
        if isinstance(error, GitError) and tried_to_fetch(error):
            message = f"the work so far of run {record.id} cannot be shown without content that the partial clone lacks"
            raise GitError("git_failed", message, not_finished(record).fix) from None
        raise
    warning = f"run {record.id} is {record.state}, so this is its work so far, unchecked"
    if work.left_out:
        names = list(map(run.context.secrets.redact_text, work.left_out))  # before any is cut short
        warning += f", without these files, which are too large or too many: {some_of(names)}"
    redacted = files.enter_context(_spool())
    for chunk in run.context.secrets.redacted_live(FilePart.whole(raw).chunks()):
        redacted.write(chunk)  # `writelines` would hold it all in memory first
    return Patch(FilePart.whole(redacted), warning)


def _spool() -> BinaryIO:
    """A large patch goes to a file with no name, of which nothing is left even after a kill."""
    return cast(BinaryIO, tempfile.SpooledTemporaryFile(MIB))


def _diff_tree(git: Git, before: str, after: str, stream: BinaryIO, *options: str) -> None:
    command = ("-c", "core.quotePath=false", "diff-tree", "--patch", "--find-renames", *options)
    git.run(*command, before, after, sink=stream.write)


def _from_git(result: StoredResult, binary: bool, stream: BinaryIO) -> None:
    # An empty git directory that borrows the objects has no attributes and no config to obey.
    source = Source(kind="worktree", object_format="sha1" if len(result.commit) == 40 else "sha256")
    with tempfile.TemporaryDirectory(prefix="runner-diff-") as folder:
        write_git_dir(Path(folder), source, borrows=[result.git_dir / "objects"], bare=True)
        _diff_tree(Git.at(Path(folder)), result.base, result.commit, stream, *(["--binary"] if binary else []))
