"""A stretch of an open file. It is read in chunks, since neither it nor one of its lines need fit in memory."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from runner.units import KIB

_CHUNK = 64 * KIB


@dataclass(frozen=True, slots=True)
class FilePart:
    stream: BinaryIO
    start: int
    end: int

    @classmethod
    def whole(cls, stream: BinaryIO) -> "FilePart":
        return cls(stream, 0, stream.seek(0, os.SEEK_END))

    @property
    def size(self) -> int:
        return self.end - self.start

    def between(self, start: int, end: int) -> "FilePart":
        """Both are offsets in the file."""
        return FilePart(self.stream, start, min(end, self.end))

    def read(self) -> bytes:
        self.stream.seek(self.start)
        return self.stream.read(self.size)

    def chunks(self) -> Iterator[bytes]:
        return (self.between(start, start + _CHUNK).read() for start in range(self.start, self.end, _CHUNK))

    def texts(self) -> Iterator[str]:
        """No character is cut in two. Bytes that are not UTF-8 become surrogates."""
        return codecs.iterdecode(self.chunks(), "utf-8", "surrogateescape")

    def line_starts(self, *beginnings: bytes) -> Iterator[int]:
        """The offset of each line that begins in one of these ways."""
        pattern = re.compile(b"\n(?=%s)" % b"|".join(map(re.escape, beginnings)))
        longest = max(map(len, beginnings))
        byte_before = b"\n"
        for start in range(self.start, self.end, _CHUNK):
            window = byte_before + self.between(start, start + _CHUNK + longest).read()
            offsets = (start + match.start() for match in pattern.finditer(window))
            yield from (offset for offset in offsets if offset < min(start + _CHUNK, self.end))
            byte_before = window[_CHUNK : _CHUNK + 1]

    def count_lines(self) -> int:
        """The last one needs no line feed."""
        if not self.size:
            return 0
        return 1 + sum(chunk.count(b"\n") for chunk in self.between(self.start, self.end - 1).chunks())

    def line_pieces(self) -> Iterator[str]:
        """Each line in one piece or several, of which the last has its line feed. Only a line feed ends a line."""
        text = "\n"
        for text in self.texts():
            *ended, rest = text.split("\n")
            yield from (f"{line}\n" for line in ended)
            if rest:
                yield rest
        if not text.endswith("\n"):
            yield "\n"
