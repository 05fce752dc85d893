"""Git's own lock on the index, which keeps the user's git from staging, committing or switching meanwhile."""

from runner.errors import Refusal
from runner.files import write_atomically
from runner.guest_tree import GuestTree
from runner.process import wait_until
from runner.review.apply.file_swap import rename_to_free_name
from runner.review.apply.journal import ApplyJournal

_WAIT_S = 5  # editors and prompts take it for a moment


class IndexLock:
    """It appears with its text whole, so after a kill it can be told from the lock of a git that is at work."""

    def __init__(self, journal: ApplyJournal, purpose: str = "apply") -> None:
        self._path = journal.repository.git_dir / "index.lock"
        self._draft = journal.folder / "lock"
        self._text = f"Held for `runner {purpose}` ({journal.state.token}). `runner recover` frees it.\n".encode()

    def is_held(self) -> bool:
        return GuestTree(self._path.parent).read(self._path.name, len(self._text) + 1) == self._text

    def take(self) -> None:
        if self.is_held():
            return
        write_atomically(self._draft, self._text)
        if not wait_until(self._try, _WAIT_S):
            fix = "wait for it; if none runs, remove that file"
            raise Refusal("checkout_busy", f"another git holds {self._path}", fix)

    def release(self) -> None:
        if self.is_held():
            self._path.unlink()

    def _try(self) -> bool:
        try:
            rename_to_free_name(self._draft, self._path)
        except FileExistsError:
            return False
        return True
