"""The words for a service that did not become ready, or did not last."""

import re
import shlex

from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.missing import what_it_lacked
from runner.pipeline.guests.sandboxes import Guest
from runner.pipeline.phases.services.process import ServiceProcess
from runner.store.logs import tail_of
from runner.units import KIB, format_duration

NOT_READY = "service_not_ready"

_TELLING = re.compile(
    r"(?i)error|fatal|panic|fail|denied|refus|not found|no such|cannot|can't|could not|unable|invalid|\bbad\b|in use"
)
_ANSWER = "[runner: not ready yet]"
_NOT_FOUND = 127
_SEARCHED = 16 * KIB
_MOST_LINES = 3
_LINE_LIMIT = 130


def not_ready(context: Context, guest: Guest, process: ServiceProcess, waited: float) -> Halt:
    """The service must have been stopped, so that its log is whole."""
    cause, fix = cause_and_fix(process, waited)
    advice = [shlex.join(["cat", str(context.paths.evidence / process.log.name)])]
    if context.plan.source.kind == "worktree":
        advice.append(f"runner shell {context.id} --no-services")
    fix = what_it_lacked(context, guest, process.service.command, process.log.name, process.folder) or fix
    reason = f"{title(context, process)} {cause}{_said(context, process)}; {fix}"
    return Halt(Outcome.SETUP_FAILED, reason, code=NOT_READY, advice=advice)


def early_end(context: Context, process: ServiceProcess) -> str | None:
    """A warning, for a service that was ready and has been stopped since."""
    result = process.result
    if result and result.limit_hit:
        cause = f"ran into the {result.limit_hit} limit"
    elif process.exit_code:
        cause = f"exited with {process.exit_code} while it was needed"
    elif process.error or (result and result.ending != "stopped" and process.has_listened):
        cause = "ended while it was needed"
    else:
        return None
    return f"{title(context, process)} {cause}{_said(context, process)}; see {process.log.name}"


def title(context: Context, process: ServiceProcess) -> str:
    return f"the service {process.service.name or f'`{context.quote(process.service.command, 60)}`'}"


def telling_lines(log: str, *, has_ended: bool) -> list[str]:
    """The service's last that sound like a failure, or else its last of all. If it still ran, what `ready` said."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    own = [line for line in lines if not line.startswith("[runner: ")]
    telling = list(dict.fromkeys([line for line in own if _TELLING.search(line)] or own))
    answers = [line.replace(_ANSWER, "`ready` said:", 1) for line in lines if line.startswith(_ANSWER)]
    return [*telling, *([] if has_ended else answers[-1:])][-_MOST_LINES:]


def cause_and_fix(process: ServiceProcess, waited: float) -> tuple[str, str]:
    result = process.result
    if result and result.limit_hit:
        return f"ran into the {result.limit_hit} limit before it was ready", "raise that limit, or have it use less"
    if process.exit_code == _NOT_FOUND:
        fix = "give the program's full path, and have set-up install it or mount it with --ro"
        return f"exited with {_NOT_FOUND} before it was ready", fix
    if process.exit_code:
        return f"exited with {process.exit_code} before it was ready", "correct its command"
    if result and result.ending == "exited":
        return "ended before it was ready", "give a command that keeps running, or leaves a daemon"
    limit = format_duration(round(waited, 1))
    if process.service.ready:
        return f"was not ready after {limit}", "correct its `ready` command, or raise its `ready_timeout`"
    fix = "have it listen on 127.0.0.1, or give it a `ready` command or a longer `ready_timeout` in [[services]]"
    return f"listened on no TCP port after {limit}", fix


def _said(context: Context, process: ServiceProcess) -> str:
    # Redacted as a whole, since a secret can span lines.
    log = context.secrets.redact_text(tail_of(process.log, _SEARCHED))
    log = log.removeprefix(context.secrets.redact_text(f"$ {process.service.command}".strip()))
    has_ended = process.is_ready or bool(process.exit_code)
    lines = [context.quote(line, _LINE_LIMIT) for line in telling_lines(log, has_ended=has_ended)]
    return f" ({' | '.join(lines)})" if lines else ""
