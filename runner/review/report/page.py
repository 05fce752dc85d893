"""The report as one HTML page, with no script and nothing to fetch."""

import html
from collections.abc import Iterator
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
    excerpt,
    took,
)
from runner.text import one_line, printable

# A second guard behind the escaping: even markup that got through could neither run nor load anything.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_DIFF_LINES = 20_000
_MOST_FILES = 2000
_OPEN_UP_TO = 400


def as_html(report: Report) -> str:
    title = one_line(report.title)
    facts = "".join(f"<div><dt>{_text(label)}</dt><dd>{_cell(cell)}</dd></div>" for label, cell in report.facts)
    tasks = "".join(map(_block, report.tasks))
    sections = "\n".join(
        f"<section><h2>{_text(section.title)}</h2><div>{''.join(map(_block, section.blocks))}</div></section>"
        for section in report.sections
    )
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
{sections}
</main>
<footer>Sandboxed worked out this verdict on the host. What the agent says is only a claim.</footer>
</body>
</html>
"""


def _text(text: str) -> str:
    return html.escape(printable(text))


def _cell(cell: Cell) -> str:
    spans = ((span, "code" if span.kind == "code" else "span") for span in cell if span.text)
    return "".join(
        f'<{tag} class="{span.tone}">{_text(shown_path(excerpt(span.text, 2000)))}</{tag}>' for span, tag in spans
    )


def _block(block: Block) -> str:
    match block:
        case Table(rows, header):
            head = "<tr>" + "".join(f"<th>{_text(title)}</th>" for title in header) + "</tr>" if header else ""
            body = "".join("<tr>" + "".join(f"<td>{_cell(cell)}</td>" for cell in row) + "</tr>" for row in rows)
            return f'<table class="rows">{head}{body}</table>'
        case Note(cell):
            return f"<p>{_cell(cell)}</p>"
        case Passage(label, text):
            quote = _text(excerpt(text, 20_000))
            return f"<figure><figcaption>{_text(label)}</figcaption><blockquote>{quote}</blockquote></figure>"
        case Command(headline, output, passed):
            return _details(_cell(headline), f"<pre>{_text(output or 'No output.')}</pre>", opened=not passed)
        case Diff():
            return "\n".join(_diff(block))
        case Timeline():
            bars = "".join(
                f"<span>{_text(name)}</span><span class=dim>{took(seconds)}</span>"
                f'<div><i style="left:{start:.2%};width:{length:.2%}"></i></div>'
                for name, seconds, start, length in block.shares()
            )
            return f'<div class="timeline">{bars}</div>'


def _details(summary: str, body: str, *, opened: bool) -> str:
    return f"<details{' open' if opened else ''}><summary>{summary}</summary>{body}</details>"


def _diff(diff: Diff) -> Iterator[str]:
    room = _DIFF_LINES
    whole = f"<code>{_text(diff.whole)}</code>"
    for file in diff.files[:_MOST_FILES]:
        remarks = "".join(f'<span class="tag">{_text(remark)}</span>' for remark in file.remarks)
        counts = f'<span class="counts"><ins>+{file.added}</ins> <del>-{file.removed}</del></span>'
        summary = f"<code>{_text(file.name)}</code>{remarks}{counts}"
        if len(file.lines) > room:
            yield _details(summary, f'<p class="warn">Too long for this page: {whole}</p>', opened=True)
            continue
        room -= len(file.lines)
        yield _details(summary, _lines(file), opened=0 < file.added + file.removed <= _OPEN_UP_TO)
    if more := len(diff.files[_MOST_FILES:]):
        yield f'<p class="warn">And {more} more files: {whole}</p>'


def _lines(file: FilePatch) -> str:
    rows = "".join(
        f'<tr class="{kind}"><td>{old or ""}</td><td>{new or ""}</td><td>{_text(excerpt(text, 2000))}</td></tr>\n'
        for kind, old, new, text in numbered(file.lines)
    )
    return f'<table class="patch">{rows}</table>' if rows else '<p class="dim">No lines to show.</p>'
