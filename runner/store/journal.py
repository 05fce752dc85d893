"""The journal: one synced JSON line a step, from which the whole state of a run can be rebuilt.

Each line holds the fields that changed at that step: those of the record, and under `ledger` those of the run's state.
"""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from runner.errors import RunnerError

FORMAT = 1
SECTIONS = ("record", "ledger")
Snapshot = dict[str, dict[str, Any]]


def check_format(document: dict[str, Any], path: Path) -> None:
    found = document.get("format")
    if isinstance(found, int) and found > FORMAT:
        raise RunnerError(
            "newer_format",
            f"{path} has format {found}, and this runner reads up to format {FORMAT}",
            "upgrade sandboxed-runner",
        )


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.steps: list[str] = []
        self.written: Snapshot = {section: {} for section in SECTIONS}

    @classmethod
    def read(cls, path: Path) -> "Journal":
        journal = cls(path)
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                entry = json.loads(line)
            except ValueError:
                continue  # a write that was cut short, and so never acted on
            if isinstance(entry, dict):
                check_format(entry, path)
                journal._absorb(entry)
        return journal

    def append(self, step: str, state: Snapshot) -> None:
        """Return only when the step is on disk. After a failure, the next step carries these changes too."""
        entry: dict[str, Any] = {"format": FORMAT, "at": datetime.now(UTC).isoformat(), "step": step}
        for section, fields in state.items():
            known = self.written[section]
            if changed := {key: value for key, value in fields.items() if key not in known or known[key] != value}:
                entry[section] = changed
        line = json.dumps(entry).encode() + b"\n"
        with self.path.open("a+b") as stream:
            size = stream.tell()
            if size and os.pread(stream.fileno(), 1, size - 1) != b"\n":
                line = b"\n" + line
            stream.write(line)
            stream.flush()
            os.fsync(stream.fileno())
        self._absorb(entry)

    def _absorb(self, entry: dict[str, Any]) -> None:
        self.steps.append(str(entry.get("step")))
        for section in SECTIONS:
            self.written[section].update(entry.get(section, {}))
