"""The report as styled lines. Others' text never starts a line, so it cannot pass for a heading or a verdict."""

import textwrap
from collections.abc import Iterator

from runner.review.patches import shown_path
from runner.review.report.outline import (
    Block,
    Cell,
    Command,
    Diff,
    Note,
    Passage,
    Report,
    Table,
    Timeline,
    own,
    took,
)
from runner.store.failure_lines import failure_lines
from runner.text import excerpt, printable

Line = list[tuple[str, str]]

_BAR = 40
_OUTPUT_LINES = 15
_DIFF_LINES = 200
_WIDTH = 110


def as_text(report: Report) -> str:
    return "".join("".join(printable(text) for _, text in line) + "\n" for line in as_lines(report))


def as_lines(report: Report) -> Iterator[Line]:
    yield [(report.tone, f"{report.verdict}:"), ("", f" {shown_path(excerpt(report.reason, 700))}")]
    yield from _table(Table([[own(label, "dim"), cell] for label, cell in report.facts]))
    for passage in (Passage("Title", report.title), *report.tasks):
        yield from _block(passage)
    for section in report.sections:
        yield []
        yield [("header", section.title)]
        for block in section.blocks:
            yield from _block(block)


def _block(block: Block) -> Iterator[Line]:
    match block:
        case Table():
            yield from _table(block)
        case Note(cell):
            yield [("", "  "), *_pieces(cell)]
        case Passage(label, text):
            yield [("dim", f"  {label}")]
            lines = printable(excerpt(text, 2000)).split("\n")
            yield from _barred([part for line in lines for part in textwrap.wrap(line, _WIDTH) or [""]])
        case Command(headline, output, passed):
            yield [("", "  "), *_pieces(headline)]
            if output and not passed:
                yield from _barred(failure_lines(output.splitlines(), _OUTPUT_LINES))
        case Diff():
            yield from _diff(block)
        case Timeline():
            for name, seconds, start, length in block.shares():
                bar = " " * round(start * _BAR) + "#" * max(round(length * _BAR), 1)
                yield [("", f"  {name:<12}{took(seconds):>7}  "), ("hunk", bar)]


def _barred(lines: list[str]) -> Iterator[Line]:
    return ([("dim", "  | "), ("", excerpt(line, 300))] for line in lines)


def _pieces(cell: Cell) -> Line:
    return [(span.tone, shown_path(excerpt(span.text, 400))) for span in cell]


def _table(table: Table) -> Iterator[Line]:
    rows = [[_pieces(cell) for cell in row] for row in table.rows]
    if table.header:
        rows.insert(0, [[("dim", title)] for title in table.header])
    lengths = [[sum(len(text) for _, text in cell) for cell in row] for row in rows]
    widths = [min(max(column), _WIDTH // 2) for column in zip(*lengths, strict=True)]
    for row, sizes in zip(rows, lengths, strict=True):
        gaps = ["  ", *(" " * (max(width - size, 0) + 2) for width, size in zip(widths, sizes, strict=True))]
        yield [piece for gap, cell in zip(gaps, row, strict=False) for piece in (("", gap), *cell)]


def _diff(diff: Diff) -> Iterator[Line]:
    room = _DIFF_LINES
    cut = 0
    for file in diff.files[:_DIFF_LINES]:
        yield [
            ("header", f"  {file.name}"),
            ("dim", "  " + ", ".join([f"+{file.added} -{file.removed}", *file.remarks])),
        ]
        if (count := file.count_lines(with_header=False)) > room:
            cut += 1
            continue
        room -= count
        yield from ([("", "    "), line] for line in file.lines(300) if line.kind != "header")
    if cut := cut + len(diff.files[_DIFF_LINES:]):
        yield [("warn", f"  {cut} of {len(diff.files)} files are not shown in full: {diff.whole}")]
