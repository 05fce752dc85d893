"""Keeping a result small enough for a model's context. It stays JSON, and says what it lacks."""

import bisect
import json
from collections.abc import Sequence
from typing import Any

from runner.store.records import Document

RESULT_LIMIT = 24_000
"""In characters. Clients cut a result at 10,000 tokens or more, wherever that falls."""
_SHORTEST_TEXT = 200
"""No id, commit or outcome is ever cut."""
_CHARACTERS_PER_ITEM = 40
_MOST_NAMED = 20


def encoded(value: Any) -> str:
    """In ASCII, so that a guest's control characters, and text that is not UTF-8, are spelled out."""
    return json.dumps(value, separators=(",", ":"))


def bounded(document: Document, limit: int = RESULT_LIMIT) -> Document:
    """Shorten the longest texts and lists until it fits. `truncated` then names them, each with its whole length."""
    if len(encoded(document)) <= limit:
        return document

    def shortened(most_items: int) -> Document:
        cuts: dict[str, int] = {}
        kept = {key: _cut(value, most_items, key, cuts) for key, value in document.items()}
        outermost = sorted(cuts, key=lambda path: path.count("."))[:_MOST_NAMED]
        return kept | {"truncated": {path[:_SHORTEST_TEXT]: cuts[path] for path in outermost}}

    fitting = bisect.bisect(range(limit // _CHARACTERS_PER_ITEM), limit, key=lambda most: len(encoded(shortened(most))))
    # With none, only a guest's own JSON can be at fault, by the number or the length of its keys.
    return shortened(fitting - 1) if fitting else {"truncated": {"": len(encoded(document))}}


def with_page(document: Document, key: str, whole: Sequence[Any], offset: int | None) -> Document:
    """Add as much of a text or a list as fits, from ``offset``. Without one, that is its end."""
    head = bounded(document, RESULT_LIMIT // 3)
    total = len(whole)

    def page(length: int) -> Document:
        start = total - length if offset is None else min(offset, total)
        end = start + length
        return head | {
            key: whole[start:end],
            "offset": start,
            "next_offset": end if end < total else None,
            "total": total,
        }

    lengths = range(1, min(max(total - (offset or 0), 0), RESULT_LIMIT) + 1)
    return page(bisect.bisect(lengths, RESULT_LIMIT, key=lambda length: len(encoded(page(length)))))


def _cut(value: Any, most_items: int, path: str, cuts: dict[str, int]) -> Any:
    if isinstance(value, dict):
        return {key: _cut(item, most_items, f"{path}.{key}", cuts) for key, item in value.items()}
    if not isinstance(value, str | list):
        return value
    most = most_items if isinstance(value, list) else max(most_items * _CHARACTERS_PER_ITEM, _SHORTEST_TEXT)
    if len(value) > most:
        cuts[path] = len(value)
    if isinstance(value, str):
        return value[:most]
    return [_cut(item, most_items, f"{path}.{place}", cuts) for place, item in enumerate(value[:most])]
