"""What a report says, and in which order. All of it comes from the evidence folder, which holds no credential."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from runner.agents import registry
from runner.guest_tree import GuestTree
from runner.models import CheckRecord, CommandRecord, LimitRecord, MountRecord, ProbeRecord, ProofLevel, RunRecord
from runner.outcomes import Outcome, State
from runner.review.file_part import FilePart
from runner.review.patches import FilePatch, split_patch, totals
from runner.review.proof_summary import NAMED, counts_by_run
from runner.review.report.claims import claims
from runner.review.report.outline import (
    Block,
    Cell,
    Command,
    Diff,
    Note,
    Passage,
    Report,
    Section,
    Table,
    Timeline,
    Tone,
    code,
    listed,
    own,
    quoted,
    took,
)
from runner.store.failure_lines import failures_and_tail
from runner.store.logs import tail_of
from runner.text import counted
from runner.units import KIB, format_size
from runner.workspace.saving.stored_result import PATCH_FILE

_TONES: dict[str, Tone] = {Outcome.VERIFIED: "good", Outcome.UNVERIFIED: "warn", State.RUNNING: "warn"}
_LEVEL_TONES: dict[ProofLevel, Tone] = {"proven": "good", "no_regression": "", "tests_changed": "warn", "none": "dim"}
_ON_BASE: dict[bool | None, str] = {True: "; it fails on the base too", False: "; it passes on the base"}
_OUTPUT = 6 * KIB
_MOST_ROWS = 50


@contextlib.contextmanager
def open_outline(record: RunRecord) -> Iterator[Report]:
    """The diff's lines are read from the stored patch as they are drawn."""
    patch = Path(record.run_dir, PATCH_FILE)
    if not patch.is_file():
        yield outline_of(record, [])
        return
    with patch.open("rb") as stream:
        yield outline_of(record, split_patch(FilePart.whole(stream)))


def outline_of(record: RunRecord, files: list[FilePatch]) -> Report:
    flagged_order = {flag.path: position for position, flag in enumerate(record.flagged_files)}
    files = sorted(files, key=lambda file: flagged_order.get(file.path, len(record.flagged_files)))
    parts = {
        "Proof": _proof(record),
        "Flagged files": _flagged(record),
        "Warnings": _table([[quoted(warning)] for warning in record.warnings]),
        "Claims": claims(record),
        "Checks": _checks(record),
        "Attempts": _attempts(record),
        "Diff": iter([Diff(files, f"runner diff {record.id}")] if files else []),
        "Blocked hosts": _blocked(record),
        "Sandbox": _sandbox(record),
        "Timeline": _timeline(record),
        "Tokens": _tokens(record),
    }
    verdict = record.outcome or record.state
    return Report(
        run_id=record.id,
        verdict=verdict,
        tone=_TONES.get(verdict, "bad"),
        reason=record.reason or record.waiting_for or f"in the phase {record.phase or 'start'}",
        title=record.title,
        tasks=_tasks(record),
        facts=list(_facts(record, totals(files) if files else None)),
        sections=[Section(title, blocks) for title, part in parts.items() if (blocks := list(part))],
    )


def _tasks(record: RunRecord) -> list[Passage]:
    """Without one that the title has all of."""
    labelled = {"Task": record.first_task, "Follow-up": record.task} if record.first_task else {"Task": record.task}
    return [Passage(label, task) for label, task in labelled.items() if task.strip() != record.title]


def _facts(record: RunRecord, changes: str | None) -> Iterator[tuple[str, Cell]]:
    yield "Run", code(record.id)
    if record.outcome and record.kind != "prepare":
        yield "Proof", own(record.proof.level, _LEVEL_TONES[record.proof.level])
    if record.continued_from:
        yield "Continues", code(record.continued_from)
    if record.onto:
        yield "Onto", code(record.onto)
    if record.conflicts:
        yield "Conflicts", listed([conflict.path for conflict in record.conflicts])
    if record.branch:
        yield "Branch", code(record.branch)
    if base := record.merge_base or record.base_commit:
        yield "Base", code(base[:10]) + own(" with uncommitted work" if record.base_is_snapshot else "")
    if record.result_commit and (record.kind == "task" or record.merge_base):
        yield "Result", code(record.result_commit[:10])
        yield "Changes", own(changes or counted(len(record.changed_files), "file"))
    yield "Started", own(record.created_at.strftime("%Y-%m-%d %H:%M UTC"))
    if total := record.timings.get("total"):
        yield "Took", own(took(total))


def _table(rows: list[list[Cell]], header: tuple[str, ...] = ()) -> Iterator[Block]:
    if rows:
        yield Table(rows[:_MOST_ROWS], header)
    if len(rows) > _MOST_ROWS:
        yield Note(own(f"And {len(rows) - _MOST_ROWS} more, which the run's record lists.", "warn"))


def _proof(record: RunRecord) -> Iterator[Block]:
    proof = record.proof
    if proof.reason:
        yield Note(own(f"{proof.level}: ", _LEVEL_TONES[proof.level]) + quoted(proof.reason))
    rows = [[own(label.capitalize()), own(counts)] for label, counts in counts_by_run(proof.model_dump())]
    rows += [[own(kind.capitalize()), listed(names)] for kind in NAMED if (names := getattr(proof, kind))]
    if proof.files:
        rows.append([own("Put back"), listed(proof.files)])
    yield from _table(rows)


def _flagged(record: RunRecord) -> Iterator[Block]:
    rows = [[code(flag.path), own(flag.reason, "warn")] for flag in record.flagged_files]
    yield from _table(rows, ("Read first", "Why"))


def _checks(record: RunRecord) -> Iterator[Block]:
    evidence = Path(record.run_dir)
    for ran in record.setup:
        if not ran.passed:
            yield _command(ran, evidence, "set-up, ")
    yield from (_command(ran, evidence) for ran in record.checks)
    if not record.checks and record.kind != "prepare":
        yield Note(own("The host ran no check.", "warn"))


def _command(ran: CommandRecord, evidence: Path, role: str = "") -> Command:
    word = own("passed ", "good") if ran.passed else own("timed out " if ran.timed_out else "failed ", "bad")
    status = f"exit {ran.exit_code}, " if ran.exit_code else ""
    on_base = _ON_BASE.get(ran.fails_on_base, "") if isinstance(ran, CheckRecord) else ""
    cause = ", and lacked something that this machine has" if ran.lacked else on_base
    details = f" {role}{status}{took(ran.duration_s)}{cause}"
    read = tail_of if ran.passed else failures_and_tail
    output = read(evidence / ran.log, _OUTPUT) if GuestTree(evidence).is_file(ran.log) else ""
    return Command(word + code(ran.command) + own(details, "dim"), output, ran.passed)


def _attempts(record: RunRecord) -> Iterator[Block]:
    rows = [
        [
            own(str(attempt.number)),
            own(attempt.outcome or "open", _TONES.get(attempt.outcome or "", "bad")),
            own(took(attempt.duration_s or 0)),
            quoted(attempt.reason or ""),
        ]
        for attempt in record.attempts
    ]
    if len(rows) > 1:
        yield from _table(rows, ("Attempt", "Outcome", "Took", "Reason"))


def _blocked(record: RunRecord) -> Iterator[Block]:
    if record.sandboxes:
        yield Note(listed(record.network.blocked, _MOST_ROWS))


def _sandbox(record: RunRecord) -> Iterator[Block]:
    if not record.sandboxes:
        return
    by_role = {sandbox.role: sandbox for sandbox in reversed(record.sandboxes)}
    first = by_role.get("agent") or by_role.get("verify") or by_role.get("shell") or record.sandboxes[-1]
    network = record.network
    version = record.versions.get(first.backend, "")
    rows = [[own("Back end"), own(f"{first.backend} {version}".strip() + f", posture {record.posture}")]]

    def row(label: str, cell: Cell) -> None:
        rows.append([own(label), cell])

    if first.image:
        row("Image", code(first.image))
    if "service" in by_role:
        row("Services", own("each in a fresh sandbox of its own, with no login"))
    row("Trust", own("trusted") if record.trusted else own("untrusted", "warn"))
    row("Login", own(record.auth.mode) + own(", changed by the guest" if record.auth.changed else "", "bad"))
    row("Allowed hosts", listed(network.allowed))
    if network.setup_allowed:
        row("For set-up", listed(network.setup_allowed))
    if record.web_search:
        row("Web search", own("on, outside the network rules", "warn"))
    row("Boundary probe", _probe(network.probe))
    # Guest paths only: a report travels, and the host's paths are nobody else's business.
    for label, mode in (("Writable", "rw"), ("Overlaid", "overlay"), ("Read-only", "ro")):
        if targets := _mounted(first.mounts, mode):
            row(label, listed(targets, _MOST_ROWS))
    for name, limit in first.limits.items():
        row("CPUs" if name == "cpus" else name.capitalize(), _limit(name, limit))
    if record.env:
        row("Variables", listed(record.env))
    if record.setup_env:
        row("Secrets for set-up", listed(record.setup_env))
    if environment := record.environment:
        row("Environment", code(environment.key[:12]) + own(", reused" if environment.reused else ", built"))
    for gap in dict.fromkeys(gap for sandbox in record.sandboxes for gap in sandbox.not_enforced):
        row("Not enforced", quoted(gap, "warn"))
    left = [sandbox.name for sandbox in record.sandboxes if not sandbox.removed]
    removed = own(f"{len(record.sandboxes)} of {len(record.sandboxes)}, confirmed", "good")
    row("Removed", own("not yet: ", "warn") + listed(left) if left else removed)
    yield Table(rows)


def _probe(probe: ProbeRecord | None) -> Cell:
    if not probe:
        return own("not run", "dim")
    failed = [name for name, passed in probe.checks.items() if not passed]
    if probe.passed and not failed:
        return own(f"passed {counted(len(probe.checks), 'check')} from inside", "good")
    return own("did not hold: ", "warn" if probe.passed else "bad") + listed(failed)


def _mounted(mounts: list[MountRecord], mode: str) -> list[str]:
    targets = [Path(mount.target) for mount in mounts if mount.mode == mode]
    settings = [path for path in targets if path.is_relative_to("/etc")]
    home = Path.home()
    shown = [
        f"~/{path.relative_to(home)}" if len(home.parts) > 1 and path.is_relative_to(home) else str(path)
        for path in targets
        if path not in settings
    ]
    return shown + ([f"/etc ({len(settings)} of its entries)"] if settings else [])


def _limit(name: str, limit: LimitRecord) -> Cell:
    if limit.value is None:
        return own("no limit", "dim")
    amount = format_size(int(limit.value)) if name in ("memory", "disk") else f"{limit.value:g}"
    if not limit.enforced:
        return own(f"{amount}, not enforced", "warn")
    return own(f"at most {amount} ({limit.mechanism})")


def _timeline(record: RunRecord) -> Iterator[Block]:
    if phases := {name: seconds for name, seconds in record.timings.items() if name != "total"}:
        yield Timeline(phases)
        if len(record.attempts) > 1:
            yield Note(own("A phase that ran in several attempts is shown once, with its times added up.", "dim"))


def _tokens(record: RunRecord) -> Iterator[Block]:
    if record.attempts and not registry.load(record.agent).traits.prints_plain_text:
        usage = record.usage
        tokens = (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens, usage.reasoning_output_tokens)
        model = code(record.model) if record.model else own(f"{registry.load(record.agent).title}'s default")
        counts = [own(f"{count:,}") for count in tokens]
        yield Table([[model, *counts]], ("Model", "Input", "of it cached", "Output", "of it reasoning"))
