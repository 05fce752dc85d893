"""Finding credentials in what a guest leaves, and taking them out.

This catches accidents, such as a printed or committed login. A guest that means to hide one can.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from runner.files import write_atomically

REDACTED = b"[REDACTED]"
_CHUNK = 1 << 20
SHORTEST = 8
LONGEST = 16384
_MOST = 400
_WINDOW = 24
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|(^|_)KEY($|_)", re.IGNORECASE)


class Secrets:
    """Every credential that a run's guest has held, and other values to keep out of its evidence."""

    def __init__(self) -> None:
        self._credentials: list[str] = []
        self._marks: list[bytes] = []
        self._hidden: list[bytes] = []

    @classmethod
    def of(cls, credentials: Iterable[str]) -> "Secrets":
        secrets = cls()
        secrets.add(credentials)
        return secrets

    @classmethod
    def load(cls, path: Path) -> "Secrets":
        secrets = cls()
        if path.exists():
            secrets.merge(path)
        return secrets

    def merge(self, path: Path) -> None:
        stored = json.loads(path.read_bytes())
        self.add(stored["credentials"])
        self._hidden = [os.fsencode(value) for value in stored["hidden"]]

    def save(self, path: Path) -> None:
        stored = {"credentials": self._credentials, "hidden": [os.fsdecode(value) for value in self._hidden]}
        write_atomically(path, json.dumps(stored).encode())

    def add(self, values: Iterable[str]) -> bool:
        """Return whether any was new."""
        new = [v for v in dict.fromkeys(values) if SHORTEST <= len(v) <= LONGEST and v not in self._credentials]
        new = new[: _MOST - len(self._credentials)]
        if not new:
            return False
        self._credentials += new
        spelled = {*self._marks, *(mark for value in new for mark in _spellings(value.encode()))}
        self._marks = sorted(spelled, key=len, reverse=True)
        return True

    def hide_variables(self, variables: dict[str, str]) -> None:
        """The user chose to pass these in, so showing one is no leak. It still does not belong in the evidence."""
        chosen = [value for name, value in variables.items() if _SECRET_NAME.search(name) and len(value) >= SHORTEST]
        self._hidden = list(dict.fromkeys([*self._hidden, *map(os.fsencode, chosen)]))

    def hides(self, value: str) -> bool:
        return os.fsencode(value) in self._hidden

    def hidden_values(self) -> "Secrets":
        found = Secrets()
        found._marks = self._hidden
        return found

    def __bool__(self) -> bool:
        return bool(self._marks)

    def found_in(self, data: bytes) -> bool:
        return any(mark in data for mark in self._marks)

    def may_be_in_json(self, document: str) -> bool:
        """Whether there is anything to redact in what `json.dumps` wrote."""
        return any(json.dumps(os.fsdecode(mark))[1:-1] in document for mark in (*self._marks, *self._hidden))

    def found_in_stream(self, stream: BinaryIO) -> bool:
        scan = Scan(self)
        while self and not scan.found and (chunk := stream.read(_CHUNK)):
            scan.feed(chunk)
        return scan.found

    def redact(self, data: bytes) -> bytes:
        for mark in (*self._marks, *self._hidden):
            data = data.replace(mark, REDACTED)
        return data

    def redact_text(self, text: str) -> str:
        return self.redact(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def safe_name(self, name: str) -> str:
        """A part of a path or a ref names nothing, so it stays whole. One that holds the login becomes a digest."""
        spelled = name.encode(errors="surrogatepass")
        return f"sha256:{hashlib.sha256(spelled).hexdigest()[:16]}" if self.found_in(spelled) else name

    def login_only(self, *, apart_from: Collection[str] = ()) -> "Secrets":
        """The credentials, without the values that the user passed in for the agent."""
        return Secrets.of(value for value in self._credentials if value not in apart_from)

    def redacted_chunks(self, stream: BinaryIO) -> Iterator[bytes]:
        return self.redacted_live(iter(partial(stream.read, _CHUNK), b""))

    def redacted_live(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Whatever ends a line is passed on at once."""
        held = b""
        for chunk in chunks:
            data = held + chunk
            cut = self._safe_cut(data)
            if not any(b"\n" in mark for mark in (*self._marks, *self._hidden)):
                cut = max(cut, data.rfind(b"\n") + 1)
            yield self.redact(data[:cut])
            held = data[cut:]
        yield self.redact(held)

    @property
    def reach(self) -> int:
        """How far back a match can begin."""
        return max(map(len, (*self._marks, *self._hidden)), default=0)

    def _safe_cut(self, data: bytes) -> int:
        """A place that no match crosses, whatever comes next."""
        cut = max(0, len(data) - self.reach)
        while True:
            starts = (data.find(m, max(0, cut - len(m) + 1), cut + len(m) - 1) for m in (*self._marks, *self._hidden))
            earliest = min((start for start in starts if start >= 0), default=cut)
            if earliest == cut:
                return cut
            cut = earliest


class Scan:
    """Searches a stream that arrives in pieces."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._reach = secrets.reach
        self._tail = b""
        self.found = False

    def feed(self, chunk: bytes) -> None:
        if self._reach and not self.found:
            data = self._tail + chunk
            self.found = self._secrets.found_in(data)
            self._tail = data[-self._reach :]


def _spellings(value: bytes) -> Iterator[bytes]:
    yield value
    yield value.lower()  # as a host name in the network log
    yield value.hex().encode()
    for offset in range(3):
        encoded = base64.b64encode(value[offset : offset + (len(value) - offset) // 3 * 3])
        # Encoders wrap their lines, but a break can split only one of two neighbouring windows.
        yield from (window for window in (encoded[-_WINDOW:], encoded[-2 * _WINDOW : -_WINDOW]) if len(window) >= 16)
