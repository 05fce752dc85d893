"""The report as one HTML page, with no script and nothing to fetch."""

import html
from collections.abc import Iterable, Iterator
from pathlib import Path

from runner.review.patches import FilePatch, numbered, shown_path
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
    took,
)
from runner.text import excerpt, one_line, printable

# A second guard behind the escaping: even markup that got through could neither run nor load anything.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_DIFF_LINES = 20_000
_MOST_FILES = 2000
_OPEN_UP_TO = 400
_BOTTOM = """
</main>
<footer>Sandboxed worked out this verdict on the host. What the agent says is only a claim.</footer>
</body>
</html>
"""


def as_html(report: Report) -> Iterator[str]:
    yield _top(report)
    for number, section in enumerate(report.sections):
        if number:
            yield "\n"
        yield f"<section><h2>{_text(section.title)}</h2><div>"
        for block in section.blocks:
            yield from _block(block)
        yield "</div></section>"
    yield _BOTTOM


def _top(report: Report) -> str:
    title = one_line(report.title)
    facts = "".join(f"<div><dt>{_text(label)}</dt><dd>{_cell(cell)}</dd></div>" for label, cell in report.facts)
    tasks = "".join(piece for task in report.tasks for piece in _block(task))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_text(report.verdict)}: {_text(title)}</title>
<style>
{Path(__file__).with_name("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<header class="is-{report.tone}">
<p class="verdict"><strong>{_text(report.verdict)}</strong> <span>{_text(excerpt(report.reason, 2000))}</span></p>
<h1>{_text(title)}</h1>
<dl>{facts}</dl>{tasks}
</header>
<main>
"""


def _text(text: str) -> str:
    return html.escape(printable(text))


def _cell(cell: Cell) -> str:
    spans = ((span, "code" if span.kind == "code" else "span") for span in cell if span.text)
    return "".join(
        f'<{tag} class="{span.tone}">{_text(shown_path(excerpt(span.text, 2000)))}</{tag}>' for span, tag in spans
    )


def _block(block: Block) -> Iterator[str]:
    match block:
        case Table(rows, header):
            head = "<tr>" + "".join(f"<th>{_text(title)}</th>" for title in header) + "</tr>" if header else ""
            body = "".join("<tr>" + "".join(f"<td>{_cell(cell)}</td>" for cell in row) + "</tr>" for row in rows)
            yield f'<table class="rows">{head}{body}</table>'
        case Note(cell):
            yield f"<p>{_cell(cell)}</p>"
        case Passage(label, text):
            quote = _text(excerpt(text, 20_000))
            yield f"<figure><figcaption>{_text(label)}</figcaption><blockquote>{quote}</blockquote></figure>"
        case Command(headline, output, passed):
            yield from _details(_cell(headline), [f"<pre>{_text(output or 'No output.')}</pre>"], opened=not passed)
        case Diff():
            yield from _diff(block)
        case Timeline():
            bars = "".join(
                f"<span>{_text(name)}</span><span class=dim>{took(seconds)}</span>"
                f'<div><i style="left:{start:.2%};width:{length:.2%}"></i></div>'
                for name, seconds, start, length in block.shares()
            )
            yield f'<div class="timeline">{bars}</div>'


def _details(summary: str, body: Iterable[str], *, opened: bool) -> Iterator[str]:
    yield f"<details{' open' if opened else ''}><summary>{summary}</summary>"
    yield from body
    yield "</details>"


def _diff(diff: Diff) -> Iterator[str]:
    room = _DIFF_LINES
    whole = f"<code>{_text(diff.whole)}</code>"
    for number, file in enumerate(diff.files[:_MOST_FILES]):
        if number:
            yield "\n"
        remarks = "".join(f'<span class="tag">{_text(remark)}</span>' for remark in file.remarks)
        counts = f'<span class="counts"><ins>+{file.added}</ins> <del>-{file.removed}</del></span>'
        summary = f"<code>{_text(file.name)}</code>{remarks}{counts}"
        if (count := file.count_lines()) > room:
            yield from _details(summary, [f'<p class="warn">Too long for this page: {whole}</p>'], opened=True)
            continue
        room -= count
        yield from _details(summary, _lines(file), opened=0 < file.added + file.removed <= _OPEN_UP_TO)
    if more := len(diff.files[_MOST_FILES:]):
        yield f'\n<p class="warn">And {more} more files: {whole}</p>'


def _lines(file: FilePatch) -> Iterator[str]:
    if not file.count_lines(with_header=False):
        yield '<p class="dim">No lines to show.</p>'
        return
    yield '<table class="patch">'
    for kind, old, new, text in numbered(file.lines(2000)):
        yield f'<tr class="{kind}"><td>{old or ""}</td><td>{new or ""}</td><td>{_text(text)}</td></tr>\n'
    yield "</table>"
