"""Phase: the checks that were fixed before the run, on one commit alone, in a fresh sandbox with no login."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from runner.models import CheckRecord, CommandRecord, EnvironmentRecord, FlaggedFile
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.commands import describe_failure, run_each
from runner.pipeline.guests.project_programs import project_programs
from runner.pipeline.guests.reports import Reports, warn_of_missing_reports
from runner.pipeline.guests.sandboxes import Guest, Sandboxes
from runner.pipeline.phases import environment, probe, sandbox, services, setup, verdict
from runner.pipeline.phases.workspace import Checkout
from runner.proof.trial import Trial
from runner.text import some_of, storable
from runner.workspace.saving.risky_changes import in_reading_order
from runner.workspace.worktree.sparse import HOW_TO_WIDEN, changes_left_out

_ON_BASE = {True: ", and fails on the base too", False: ", but passes on the base", None: ""}


@dataclass(frozen=True)
class Subject:
    """What is to be checked, and how its logs are named."""

    commit: str
    checks: Sequence[str]
    setup_logs: str
    check_logs: str
    is_variant: bool = False
    """A commit that only the staging repository has."""
    gives_verdict: bool = True
    probes: bool = False


@dataclass
class CheckRun:
    """The set-up and the checks on one commit, as far as they got."""

    environment: EnvironmentRecord | None = None
    setup: list[CommandRecord] = field(default_factory=list)
    trial: Trial = field(default_factory=Trial)
    halt: Halt | None = None

    @property
    def checks(self) -> list[CheckRecord]:
        return [check.record for check in self.trial.checks]


def check_result(context: Context, sandboxes: Sandboxes, checkout: Checkout, commit: str) -> CheckRun:
    context.enter("verify")
    logs = (context.log_name("verify-setup"), context.log_name("check"))
    subject = Subject(commit, context.settings.verify, *logs, probes=context.plan.kind == "check")
    ran = _check(context, sandboxes, checkout, subject)
    if not ran.halt:
        warn_of_missing_reports(context, ran.trial.checks)
        _note_unseen_changes(context, checkout, commit, ran)
    return ran


def check_aside(aside: Context, sandboxes: Sandboxes, checkout: Checkout, subject: Subject) -> Trial:
    """In a sandbox that is removed at once. Raises `Halt` only if it is cancelled."""
    # A variant may hold the hidden tests. Its files are also quick to remove, since no step has synced them.
    with sandboxes.apart(aside, uses_trash=not subject.is_variant) as own:
        ran = _check(aside, own, checkout, subject)
    aside.halt_if_cancelled()
    return ran.trial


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
    reasons = [describe_failure(check, timeout, "--verify-timeout") + _on_base(check) for check in failed]
    return Halt(Outcome.CHECKS_FAILED, "; ".join(reasons)) if reasons else None


def _on_base(check: CheckRecord) -> str:
    """What the sandbox lacks is no fault of the project's."""
    return "" if check.lacked and check.fails_on_base else _ON_BASE[check.fails_on_base]


def _check(context: Context, sandboxes: Sandboxes, checkout: Checkout, subject: Subject) -> CheckRun:
    ran = CheckRun()
    try:
        guest = _set_up(context, sandboxes, checkout, subject, ran)
        if context.settings.setup:
            ran.trial.rewritten = setup.rewritten_files(context, guest, checkout, subject.commit)
        seconds = context.settings.verify_timeout
        logs = subject.check_logs
        with services.running(context, sandboxes, guest, subject.commit, logs=logs, seconds=seconds) as served:
            _run(context, served, subject, ran.trial)
    except Halt as halt:
        ran.halt = halt
        ran.trial.problem = halt.reason
    return ran


def _set_up(context: Context, sandboxes: Sandboxes, checkout: Checkout, subject: Subject, ran: CheckRun) -> Guest:
    context.halt_if_cancelled()
    commit = subject.commit
    stored = environment.for_checks(context, checkout, commit, gives_verdict=subject.gives_verdict)
    ran.environment = stored.record if stored else None
    found = stored.environment if stored else None
    guest = sandbox.start_on_commit(
        context, sandboxes, checkout, commit, "verify", found, is_variant=subject.is_variant
    )
    if subject.probes:
        probe.prove_boundary(context, guest)
        context.enter("verify")
    if not setup.is_needed(context, guest):
        return guest
    return setup.run_on_commit(
        context,
        sandboxes,
        guest,
        checkout,
        commit,
        ran.setup.append,
        logs=subject.setup_logs,
        where=" before the checks",
    )


def _note_unseen_changes(context: Context, checkout: Checkout, commit: str, ran: CheckRun) -> None:
    plan = context.plan
    base = checkout.base
    if plan.kind == "check" and not plan.merge_base:  # `verify`, whose `checkout.base` is the code itself
        base = plan.parent.base_commit if plan.parent else plan.source.base_commit or base
    left_out = changes_left_out(context.workspace.staging, plan.source, base, commit, context.paths.private)
    if not (unseen := [storable(path) for path in left_out]):
        return
    for check in ran.checks:
        check.unseen_files = unseen
    context.warn(f"{verdict.outside_sparse_checkout(unseen)}; {HOW_TO_WIDEN}, and run the checks again")
    if context.settings.strict and ran.trial.passed:
        reason = f"{verdict.outside_sparse_checkout(unseen)} (--strict)"
        ran.halt = Halt(Outcome.CHECKS_FAILED, reason, code=verdict.OUTSIDE_SPARSE_CHECKOUT)


def _run(context: Context, guest: Guest, subject: Subject, trial: Trial) -> None:
    settings = context.settings
    programs = project_programs(context, guest, subject.commit, context.plan.verify_folder)
    trial.programs = programs.files
    guest = replace(guest, env=guest.env | programs.env)
    reports = Reports(context, guest, subject.commit)
    with guest.network.gateway("verify", guest.network.policy(settings.allow_host)) as gateway:
        for ran in run_each(
            context,
            guest,
            subject.checks,
            folder=context.plan.verify_folder,
            logs=subject.check_logs,
            timeout=settings.verify_timeout,
            gateway=gateway,
            preamble=reports.before,
            first_on_path=programs.path,
        ):
            trial.checks.append(reports.after(ran))
