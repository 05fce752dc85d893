"""Phase: the checks that were fixed before the run, on the result commit alone, in a fresh sandbox with no login."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from runner.models import CheckRecord, CommandRecord, EnvironmentRecord, FlaggedFile
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.commands import describe_failure, run_each
from runner.pipeline.guests.sandboxes import Guest, Sandboxes
from runner.pipeline.phases import environment, probe, sandbox, setup
from runner.pipeline.phases.workspace import Checkout
from runner.text import some_of
from runner.workspace.saving.risky_changes import in_reading_order

_ON_BASE = {True: ", and fails on the base too", False: ", but passes on the base", None: ""}


@dataclass
class CheckRun:
    """The set-up and the checks on one commit, as far as they got."""

    environment: EnvironmentRecord | None = None
    setup: list[CommandRecord] = field(default_factory=list)
    rewritten: list[str] = field(default_factory=list)
    """The commit's files that the checks did not see as they are, since set-up changed them."""
    checks: list[CheckRecord] = field(default_factory=list)
    halt: Halt | None = None


def check_result(context: Context, sandboxes: Sandboxes, checkout: Checkout, commit: str) -> CheckRun:
    context.enter("verify")
    ran = CheckRun()
    try:
        guest = _set_up(context, sandboxes, checkout, commit, ran, on_base=False)
        if context.settings.setup:
            ran.rewritten = setup.rewritten_files(context, guest, checkout, commit)
        for check in _run(context, guest, context.settings.verify, context.log_name("check")):
            ran.checks.append(CheckRecord(**dict(check)))
    except Halt as halt:
        ran.halt = halt
    return ran


def compare_with_base(
    context: Context, sandboxes: Sandboxes, checkout: Checkout, checks: Sequence[CheckRecord], known: list[bool | None]
) -> list[bool | None]:
    """Whether each check fails on the base, as far as that is needed. ``known`` is an earlier attempt's answer.

    One that ran out of time is not waited for twice.
    """
    failed = [number for number, check in enumerate(checks, 1) if not check.passed and not check.timed_out]
    has_base = context.plan.kind == "task" and context.plan.source.kind != "scratch"
    if not has_base or max(failed, default=0) <= len(known):
        return known
    try:
        guest = _set_up(context, sandboxes, checkout, checkout.base, CheckRun(), on_base=True)
        # The earlier ones too, since a check can need what another has built.
        on_base = _run(context, guest, context.settings.verify[: max(failed)], "base-check")
        return [None if check.timed_out else not check.passed for check in on_base]
    except Halt:
        return known  # the verdict stands without the comparison


def flag_rewritten(
    context: Context, rewritten: Sequence[str], changed_files: Sequence[str], flagged: Sequence[FlaggedFile]
) -> list[FlaggedFile]:
    """The result's flags, with one for each of its changes that set-up overwrote."""
    changed = set(changed_files)
    if others := [path for path in rewritten if path not in changed]:
        names = some_of(others)
        context.warn(f"the checks did not see these files as they are committed, since set-up rewrote them: {names}")
    reason = "set-up rewrote it, so the checks did not see this version"
    new = [FlaggedFile(path=path, kind="rewritten_by_setup", reason=reason) for path in rewritten if path in changed]
    return in_reading_order([flag for flag in flagged if flag.kind != "rewritten_by_setup"] + new)


def failure_of(checks: Sequence[CheckRecord], flagged: Sequence[FlaggedFile], timeout: float) -> Halt | None:
    if protected := [flag.path for flag in flagged if flag.kind == "protected"]:
        return Halt(Outcome.CHECKS_FAILED, f"a protected path changed: {some_of(protected)}")
    failed = (check for check in checks if not check.passed)
    reasons = [describe_failure(check, timeout, "--verify-timeout") + _ON_BASE[check.fails_on_base] for check in failed]
    return Halt(Outcome.CHECKS_FAILED, "; ".join(reasons)) if reasons else None


def _set_up(
    context: Context, sandboxes: Sandboxes, checkout: Checkout, commit: str, ran: CheckRun, *, on_base: bool
) -> Guest:
    context.halt_if_cancelled()
    stored = environment.for_checks(context, checkout, commit, gives_verdict=not on_base)
    ran.environment = stored.record if stored else None
    guest = sandbox.start_on_commit(
        context, sandboxes, checkout, commit, "verify", stored.environment if stored else None
    )
    if context.plan.kind == "check":
        probe.prove_boundary(context, guest)
        context.enter("verify")
    if setup.is_needed(context, guest):
        logs = "base-setup" if on_base else context.log_name("verify-setup")
        setup.run(context, guest, ran.setup.append, logs=logs, where=" before the checks")
    return guest


def _run(context: Context, guest: Guest, checks: Sequence[str], logs: str) -> Iterator[CommandRecord]:
    settings = context.settings
    folder = context.plan.verify_folder
    with guest.network.gateway("verify", guest.network.policy(settings.allow_host)) as gateway:
        timeout = settings.verify_timeout
        yield from run_each(context, guest, checks, folder=folder, logs=logs, timeout=timeout, gateway=gateway)
