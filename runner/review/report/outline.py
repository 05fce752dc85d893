"""The parts that a report is made of. They hold raw text: each format makes it safe in its own way."""

from dataclasses import dataclass, field
from typing import Literal

from runner.review.patches import FilePatch
from runner.units import format_duration

Tone = Literal["", "good", "warn", "bad", "dim"]


@dataclass(frozen=True)
class Span:
    text: str
    tone: Tone = ""
    kind: Literal["own", "quoted", "code"] = "own"
    """Only `own` text is known to hold no word of a user's or a guest's."""


Cell = list[Span]


def own(text: str, tone: Tone = "") -> Cell:
    return [Span(text, tone)]


def quoted(text: str, tone: Tone = "") -> Cell:
    return [Span(text, tone, "quoted")]


def code(text: str) -> Cell:
    return [Span(text, kind="code")]


def listed(items: list[str], limit: int = 12) -> Cell:
    if not items:
        return own("none", "dim")
    cell = [span for item in items[:limit] for span in (Span(", "), *code(item))][1:]
    return cell + (own(f" and {len(items) - limit} more") if len(items) > limit else [])


@dataclass(frozen=True)
class Table:
    rows: list[list[Cell]]
    header: tuple[str, ...] = ()


@dataclass(frozen=True)
class Note:
    cell: Cell


@dataclass(frozen=True)
class Passage:
    """Several lines of somebody else's text."""

    label: str
    text: str


@dataclass(frozen=True)
class Command:
    """A check or a set-up command, with the end of its output."""

    headline: Cell
    output: str
    passed: bool


@dataclass(frozen=True)
class Diff:
    files: list[FilePatch]
    whole: str
    """The command that prints all of it."""


@dataclass(frozen=True)
class Timeline:
    phases: dict[str, float]

    def shares(self) -> list[tuple[str, float, float, float]]:
        """Each phase with its seconds, and its start and length as parts of the whole."""
        total = sum(self.phases.values()) or 1
        start = 0.0
        shares = []
        for name, seconds in self.phases.items():
            shares.append((name, seconds, start / total, seconds / total))
            start += seconds
        return shares


Block = Table | Note | Passage | Command | Diff | Timeline


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Report:
    run_id: str
    verdict: str
    tone: Tone
    reason: str
    title: str
    tasks: list[Passage]
    facts: list[tuple[str, Cell]]
    sections: list[Section] = field(default_factory=list)


def took(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else format_duration(seconds)
