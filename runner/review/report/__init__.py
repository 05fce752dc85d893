"""A run laid out for review. `content` makes one outline of it, and a file for each format draws that."""

from collections.abc import Iterator
from enum import StrEnum

from runner.errors import UsageError
from runner.models import RunRecord
from runner.review.report.content import open_outline
from runner.review.report.markdown import as_markdown
from runner.review.report.outline import Report
from runner.review.report.page import as_html
from runner.review.report.terminal import as_text


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    HTML = "html"


def render(record: RunRecord, format: str = Format.TEXT) -> str:
    if format not in list(Format):
        raise UsageError("bad_option", f"{format!r} is not a report format", f"choose from {', '.join(Format)}")
    with open_outline(record) as report:
        return "".join(draw(report, Format(format)))


def draw(report: Report, format: Format) -> Iterator[str]:
    """In pieces, since a page can hold tens of megabytes of the diff."""
    match format:
        case Format.TEXT:
            yield as_text(report)
        case Format.MARKDOWN:
            yield as_markdown(report)
        case Format.HTML:
            yield from as_html(report)
