"""One login, one refresher: the queue for each account's login."""

import json
import time
from pathlib import Path

from runner.files import write_atomically
from runner.store.home import Home
from runner.store.locks import LockQueue

SUBJECT = "login"
"""What every request for an account's lock names."""


class AccountLock(LockQueue):
    def __init__(self, home: Home, account: str) -> None:
        super().__init__(home.locks / "logins" / account)

    @property
    def _limit_file(self) -> Path:
        return self.folder / "usage-limit.json"

    def report_usage_limit(self, message: str) -> None:
        """Tell the runs that wait behind this one."""
        write_atomically(self._limit_file, json.dumps({"at": time.time(), "message": message}).encode(), sync=False)

    def usage_limit_since(self, moment: float) -> str | None:
        try:
            report = json.loads(self._limit_file.read_bytes())
        except (OSError, ValueError):
            return None
        return str(report["message"]) if report["at"] >= moment else None
