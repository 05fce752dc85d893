"""What a snippet's run gives back."""

import codecs
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from runner.units import format_size

Status = Literal["success", "error", "timeout", "blocked"]
_EXIT_CODES = {"success": 0, "error": 1, "blocked": 3, "timeout": 124}


@dataclass
class Execution:
    """One snippet's result."""

    execution_id: str
    timestamp: str
    """When it was logged, in ISO 8601 and UTC."""
    language: str
    task_id: str | None = None
    status: Status = "error"
    reason: str | None = None
    """Why the status is not `success`."""
    exit_code: int | None = None
    """The snippet's own. None when it did not run, or was stopped at its deadline."""
    limit_hit: str | None = None
    """`timeout`, `cpu_time`, `memory`, `processes`, `file_size`, `disk` or `output`."""
    stdout: str = ""
    stderr: str = ""
    truncated: list[str] = field(default_factory=list)
    """The streams that were cut."""
    duration_s: float = 0
    findings: list[dict[str, Any]] = field(default_factory=list)
    """What the scan found: `line`, `rule`, `severity` and `message`."""
    files: list[str] = field(default_factory=list)
    """What was collected, relative to the output folder."""
    backend: str | None = None
    limits: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What was in force: `value`, `enforced` and `mechanism`."""
    not_enforced: list[str] = field(default_factory=list)
    allowed_hosts: list[str] = field(default_factory=list)
    blocked_hosts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def command_exit_code(self) -> int:
        return _EXIT_CODES[self.status]


class Capture:
    """Keeps the start of a stream and counts the rest, so that a flood costs no memory."""

    def __init__(self, limit: int, lead: bytes = b"") -> None:
        self._skip = len(lead)
        self._room = limit + len(lead)
        self._kept = bytearray()
        self.cut = 0

    def write(self, chunk: bytes) -> None:
        head = chunk[: self._room - len(self._kept)]
        self._kept += head
        self.cut += len(chunk) - len(head)

    @property
    def is_empty(self) -> bool:
        return not self._kept

    def text(self) -> str:
        # A character that the cut splits is left out whole.
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(self._kept[self._skip :], final=not self.cut)
        return f"{text}\n[runner: {format_size(self.cut)} of output truncated here]\n" if self.cut else text
