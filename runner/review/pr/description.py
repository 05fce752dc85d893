"""The words that are published: a pull request's title and body, and its commits' messages.

A forge acts on text. It notifies whom it mentions, closes the issues that it names, and skips CI on request. A code
fence stops that only in a body, and a squash merge can make a commit message of that. So the text itself is changed.
"""

import re
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import replace

from runner.models import RunRecord
from runner.outcomes import Outcome
from runner.review.report.content import outline_of
from runner.review.report.markdown import section_as_markdown
from runner.review.report.outline import Block, Command, Note, Passage, Section, Table, code, listed, own
from runner.text import excerpt
from runner.workspace.saving.risky_changes import in_reading_order

_START = "<!-- runner pr rewrites the text from here to its end mark -->"
_END = "<!-- runner pr: end -->"
_ACTS = re.compile(
    r"(?<![a-z0-9])@(?=\w)"  # a mention
    r"|#(?=\d)|(?<=gh)(?<![a-z0-9]gh)-(?=\d)"  # an issue
    r"|(?:(?<=/issues)|(?<=/pull)|(?<=/discussions))/(?=\d)"  # the same, as in OWNER/NAME/issues/12
    r"|:(?=//)|(?<=www)\.",  # a link, which can name an issue too
    re.IGNORECASE | re.ASCII,  # or the Kelvin sign would pass for a letter before the @
)
_SKIPS_CI = re.compile(r"\[\s*((?:skip|no)[\s_-]*(?:ci|actions)|(?:ci|actions)[\s_-]*skip)\s*\]", re.IGNORECASE)
_SKIPS_CHECKS = re.compile(r"(?<=skip-checks):", re.IGNORECASE)
_CREDIT = re.compile(r"(?im)^\s*[\w-]+-(?:by|of)\s*:.*$")
_WIDTH = 100
_MOST_FILES = 15


def inert(text: str, own_address: str = "") -> str:
    """Text that only informs: `@name` becomes `[@]name`, `#12` becomes `[#]12`, and a link is no longer one.

    A trailer such as `Co-authored-by` can credit nobody but the user, who has ``own_address``.
    """

    def uncredited(line: re.Match[str]) -> str:
        return re.sub(r"[^\s<>]+@[^\s<>]+", lambda at: at[0] if at[0] == own_address else _broken(at[0]), line[0])

    text = _SKIPS_CI.sub(r"(\1)", _SKIPS_CHECKS.sub("[:]", text))
    return _CREDIT.sub(uncredited, _ACTS.sub(r"[\g<0>]", text))


def _broken(address: str) -> str:
    return re.sub(r"(?<!\[)@|@(?!\])", "[@]", address)


def body_of(runs: Sequence[RunRecord], changed: Collection[str]) -> str:
    """For the first of ``runs``, which continues the others. ``changed`` are the pull request's paths."""
    record = runs[0]
    in_report = {section.title: section.blocks for section in outline_of(record, files=[]).sections}
    # A check's output stays on this machine: it can show what a filter would have encrypted.
    checks = [replace(block, output="") if isinstance(block, Command) else block for block in in_report["Checks"]]
    parts = {
        "What and why": _account(record),
        "Proof": [*_verdict(runs), *in_report.get("Proof", [])],
        "Checks": checks,
        "Read first": _files_to_read(runs, changed),
    }
    text = "\n\n".join(section_as_markdown(Section(title, blocks)) for title, blocks in parts.items())
    return f"{_START}\n\n{inert(text)}\n\n{_END}"


def with_body_replaced(current: str, body: str) -> str | None:
    """What people wrote around the marks stays. ``None`` where they have removed a mark."""
    before, _, rest = current.partition(_START)
    _, has_both, after = rest.rpartition(_END)  # the last one, since the agent can write a mark too
    return f"{before}{body}{after}" if has_both else None


def _account(record: RunRecord) -> list[Block]:
    blocks: list[Block] = [Passage("The task", _wrapped(record.first_task or record.task, 1000))]
    if handoff := record.handoff:
        blocks.append(Passage("The agent's summary", _wrapped(record.summary, 3000)))
        if handoff.open_items:
            blocks.append(Passage("Left open", _wrapped("\n".join(f"- {item}" for item in handoff.open_items), 1000)))
    return blocks


def _verdict(runs: Sequence[RunRecord]) -> list[Block]:
    record = runs[0]
    outcome = own(str(record.outcome), "" if record.outcome is Outcome.VERIFIED else "warn")
    notes = [own("Run ") + code(record.id) + own(" ended as ") + outcome + own(".")]
    if not all(run.trusted for run in runs):
        subject = "A run that it continues" if record.trusted else "It"
        notes.append(own(f"{subject} was untrusted, so a stranger's code may have steered this result.", "warn"))
    if record.base_is_snapshot:
        notes.append(own("It also had uncommitted work, which is not in this pull request.", "warn"))
    return [Note(note) for note in notes]


def _files_to_read(runs: Sequence[RunRecord], changed: Collection[str]) -> list[Block]:
    # After `--onto` the pull request's own branch, the newest run knows only what came since.
    flags = {(flag.path, flag.kind): flag for run in reversed(runs[1:]) for flag in run.flagged_files}
    flags = {key: flag for key, flag in flags.items() if flag.path in changed}
    flags |= {(flag.path, flag.kind): flag for flag in runs[0].flagged_files}
    # The filters have run by now.
    flagged = in_reading_order([flag for flag in flags.values() if flag.kind != "filtered"])
    if not flagged:
        return [Note(own("No file is flagged. Changed: ") + listed(sorted(changed), _MOST_FILES))]
    blocks: list[Block] = [Table([[code(flag.path), own(flag.reason)] for flag in flagged[:_MOST_FILES]])]
    if rest := flagged[_MOST_FILES:]:
        blocks.append(Note(own(f"And {len(rest)} more.", "warn")))
    return blocks


def _wrapped(text: str, limit: int) -> str:
    """A forge does not wrap the lines in a fence."""
    rows = excerpt(text, limit).split("\n")
    return "\n".join(textwrap.fill(row, _WIDTH, break_long_words=False, break_on_hyphens=False) for row in rows)
