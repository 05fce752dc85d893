"""The report for a pull request.

Others' text goes only into code spans and fences. There it cannot be markup, and a forge makes no mention, link or
"fixes" keyword of it either, which escaping alone would not prevent.
"""

import re
from collections.abc import Iterator

from runner.review.patches import FilePatch, shown_path
from runner.review.report.outline import (
    Block,
    Cell,
    Command,
    Diff,
    Note,
    Passage,
    Report,
    Section,
    Span,
    Table,
    Timeline,
    code,
    own,
    quoted,
    took,
)
from runner.text import excerpt, printable

BODY_LIMIT = 65_536
"""The longest description that GitHub takes, in characters."""

_MARGIN = 1000
_MOST_FILES = 100
_OUTPUT = 2000


def as_markdown(report: Report) -> str:
    """The diff gets the room that the other sections leave."""
    text = _document(report, BODY_LIMIT - _MARGIN - len(_document(report, 0)))
    return text if len(text) <= BODY_LIMIT else _document(report, 0, BODY_LIMIT - _MARGIN)


def section_as_markdown(section: Section) -> str:
    """For a shorter text that is made of a report's parts."""
    return "\n\n".join(_section(section, 0))


def _document(report: Report, diff_room: int, limit: int | None = None) -> str:
    parts = [
        f"## Verdict: `{report.verdict}`",
        _cell(quoted(report.reason)),
        " · ".join(f"{label} {_cell(cell)}" for label, cell in report.facts),
        *(part for passage in (Passage("Title", report.title), *report.tasks) for part in _block(passage, 0)),
    ]
    for section in report.sections:
        parts += _section(section, diff_room)
    if limit:
        # Whole blocks go, the largest first: a cut through a fence would turn what follows into markup.
        while sum(len(part) + 2 for part in parts) > limit and len(largest := max(parts, key=len)) > _MARGIN // 10:
            parts[parts.index(largest)] = f"Left out for its length: `runner report {report.run_id}`"
    return "\n\n".join(parts) + "\n"


def _section(section: Section, diff_room: int) -> list[str]:
    return [f"### {section.title}", *(part for block in section.blocks for part in _block(block, diff_room))]


def _block(block: Block, diff_room: int) -> Iterator[str]:
    match block:
        case Table():
            yield _table(block)
        case Note(cell):
            yield _cell(cell)
        case Passage(label, text):
            yield f"{label}:"
            yield _fenced(excerpt(text, 4000))
        case Command(headline, output, passed):
            yield _cell(headline)
            if output and not passed:
                yield _fenced(output[-_OUTPUT:])
        case Diff():
            yield from _diff(block, diff_room)
        case Timeline(phases):
            yield _table(Table([[own(took(seconds)) for seconds in phases.values()]], tuple(phases)))


def _diff(diff: Diff, room: int) -> Iterator[str]:
    rows = [
        [code(file.name), own(f"+{file.added} -{file.removed}"), own(", ".join(file.remarks))]
        for file in diff.files[:_MOST_FILES]
    ]
    yield _table(Table(rows, ("File", "Lines", "")))
    shown = []
    for file in diff.files:
        text = _patch_within(file, room)
        if text is not None and (size := len(text) + 1 + 2 * _longest_ticks(text)) <= room:
            shown.append(text)
            room -= size
    if shown:
        yield "<details><summary>The patch</summary>\n\n" + _fenced("\n".join(shown), "diff") + "\n\n</details>"
    if len(shown) < len(diff.files):
        yield f"**{len(diff.files) - len(shown)} of {len(diff.files)} files are not shown:** `{diff.whole}`"


def _patch_within(file: FilePatch, room: int) -> str | None:
    """``None`` as soon as it is plain that it does not fit."""
    lines = []
    for _, line in file.lines(1000):
        room -= max(len(line), 1)
        if room < 0:
            return None
        lines.append(line)
    return printable("\n".join(lines))


def _table(table: Table) -> str:
    if not table.header:
        return "\n".join("- " + ": ".join(_cell(cell) for cell in row) for row in table.rows)
    rows = [[_cell(cell).replace("|", "\\|") for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (table.header, ["---"] * len(table.header), *rows))


def _cell(cell: Cell) -> str:
    return "".join(map(_span, cell))


def _span(span: Span) -> str:
    text = shown_path(excerpt(span.text, 700))
    if not text.strip():
        return text
    if span.kind != "own":
        ticks = "`" * (_longest_ticks(text) + 1)
        return f"{ticks} {text} {ticks}" if "`" in text or text != text.strip() else f"`{text}`"
    text = re.sub(r"[\\`*\[\]<>&~]|\b_|_\b", r"\\\g<0>", text)
    return text.replace(text.strip(), f"**{text.strip()}**", 1) if span.tone in ("bad", "warn") else text


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(_longest_ticks(text) + 1, 3)
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
