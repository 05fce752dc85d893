"""Logs of bounded size, for output of any size."""

from pathlib import Path
from types import TracebackType

from runner.files import private_folder
from runner.units import KIB, MIB, format_size

LOG_LIMIT = 16 * MIB
_TAIL = 256 * KIB


class CappedLog:
    """Keeps the start and the end of a stream, and says how much was cut between them.

    Cuts fall on line ends, so that no part of a credential survives without the rest that redaction looks for.
    """

    def __init__(self, path: Path, limit: int = LOG_LIMIT) -> None:
        private_folder(path.parent)
        self._stream = path.open("wb", buffering=0)
        self._room = limit
        self._last_line_end = 0
        self._tail = bytearray()
        self.cut = 0

    def write(self, chunk: bytes) -> None:
        head = chunk[: self._room]
        rest = chunk[self._room :]
        if head:
            if b"\n" in head:
                self._last_line_end = self._stream.tell() + head.rindex(b"\n") + 1
            self._stream.write(head)
            self._room -= len(head)
        self._tail += rest
        if len(self._tail) > 2 * _TAIL:
            self.cut += len(self._tail) - _TAIL
            del self._tail[:-_TAIL]

    def __enter__(self) -> "CappedLog":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        with self._stream:
            if self.cut:
                partial, _newline, self._tail = self._tail.partition(b"\n")
                self.cut += len(partial) + 1 + self._stream.tell() - self._last_line_end
                self._stream.seek(self._last_line_end)
                self._stream.truncate()
                self._stream.write(f"[runner: {format_size(self.cut)} of output truncated here]\n".encode())
            self._stream.write(self._tail)


def tail_of(path: Path, size: int = 2 * KIB) -> str:
    """The last whole lines of a log."""
    try:
        with path.open("rb") as stream:
            start = stream.seek(max(0, path.stat().st_size - size))
            data = stream.read(size)
    except FileNotFoundError:
        return ""
    return (data.partition(b"\n")[2] if start else data).decode(errors="replace").strip()
