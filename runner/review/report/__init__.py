"""A run laid out for review. `content` makes one outline of it, and a file for each format draws that."""

from enum import StrEnum

from runner.errors import UsageError
from runner.models import RunRecord
from runner.review.report.content import outline_of
from runner.review.report.markdown import as_markdown
from runner.review.report.page import as_html
from runner.review.report.terminal import as_text


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    HTML = "html"


_RENDERERS = {Format.TEXT: as_text, Format.MARKDOWN: as_markdown, Format.HTML: as_html}


def render(record: RunRecord, format: str = Format.TEXT) -> str:
    if format not in _RENDERERS:
        raise UsageError("bad_option", f"{format!r} is not a report format", f"choose from {', '.join(Format)}")
    return _RENDERERS[Format(format)](outline_of(record))
