"""`runner doctor`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from runner.api import Runner
from runner.cli import options
from runner.cli.live import progress
from runner.cli.output import AsJson, say, say_json, say_rows
from runner.config.agents import DEFAULT_AGENT
from runner.config.settings import Settings
from runner.errors import Refusal, RunnerError
from runner.preflight.findings import Finding
from runner.preflight.planner import examine
from runner.preflight.request import Request
from runner.store.home import Home

_FULL = "Also test the boundary with two real runs of Codex, which use a scripted model and a made-up login."
_LIVE = "Also make one small run with your real login, and print a summary for a bug report. It spends a few tokens."
_ONLY_WITH_CODEX = "--full tests the sandbox with Codex in it, and not with your agent; --live runs yours"


@options.with_settings("doctor")
def doctor(
    flags: options.Flags,
    base: options.Base = None,
    workspace: options.Folder = None,
    scratch: options.Scratch = False,
    trusted: options.Trusted = False,
    full: Annotated[bool, typer.Option("--full", help=_FULL)] = False,
    live: Annotated[bool, typer.Option("--live", help=_LIVE)] = False,
    as_json: AsJson = False,
) -> int:
    """Check everything that a run needs, and name each problem's fix."""
    request = Request("", Path.cwd(), flags, base, workspace=workspace, scratch=scratch, trusted=trusted)
    preflight = examine(request, Home.current(), may_install=False)
    findings = list(preflight.findings)
    warnings = list(preflight.warnings)
    if not as_json:
        _say_findings(findings)
    # The boundary needs neither a login nor a repository, so only these two can stand in its way.
    if full and not any(found.problem for found in findings if found.name in ("git", "sandbox")):
        say("Testing the boundary. The model is scripted, and the login is made up.", err=True)
        if preflight.settings.agent != DEFAULT_AGENT:
            warnings.append(_ONLY_WITH_CODEX)
        observed = _boundary_findings(preflight.settings)
        findings += observed
        if not as_json:
            _say_findings(observed)
    summary = None
    if live:
        finding, summary = _live_finding(preflight.settings, plain=as_json)
        findings.append(finding)
        if not as_json:
            _say_findings([finding])
    problems = [found.problem for found in findings if found.problem]
    if as_json:
        checks = [
            {"name": found.name, "ok": not found.problem, "detail": found.detail}
            | (RunnerError.as_json(found.problem) if found.problem else {})
            for found in findings
        ]
        error = {"error": Refusal.of(problems).as_json()} if problems else {}
        say_json({"ok": not error, "checks": checks, "warnings": warnings, "live": summary, **error})
    else:
        for warning in warnings:
            say(f" {warning}", lead="note", colour="yellow")
        if summary:
            say("\nFor a bug report. It holds no secret:")
            say_rows((name, _in_words(value)) for name, value in summary.items())
    return Refusal.exit_code if problems else 0


def _boundary_findings(settings: Settings) -> list[Finding]:
    from runner.features.demo.boundary import OBSERVATIONS, observe_boundary

    try:
        [cell] = observe_boundary(
            backend=settings.backend, image=settings.image, postures=[settings.posture], auths=[settings.auth]
        )
    except RunnerError as error:
        return [Finding("boundary", problem=error)]
    fix = f"do not rely on {cell.backend} here until this holds; the runs ended as {'; '.join(cell.endings)}"
    return [
        Finding(name, words, None if cell.held[name] else Refusal("boundary_failed", f"not shown: {words}", fix))
        for name, words in OBSERVATIONS.items()
    ]


def _live_finding(settings: Settings, *, plain: bool) -> tuple[Finding, dict[str, Any] | None]:
    from runner.features.live_check import check_live

    try:
        with progress(plain=plain) as listener:
            record, summary = check_live(Runner(), settings, listener)
    except RunnerError as error:
        return Finding("live", problem=Refusal("live_not_run", f"no run was made: {error.message}", error.fix)), None
    if record.exit_code:
        message = f"run {record.id} ended as {record.outcome}: {record.reason}"
        return Finding("live", problem=Refusal("live_failed", message, record.next[0])), summary
    return Finding("live", "the model ran a command and handed off, and the host's check passed"), summary


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {item}" for name, item in value.items())
    if isinstance(value, list):
        return "; ".join(value) or "none"
    return str(value)


def _say_findings(findings: list[Finding]) -> None:
    width = max(10, *(len(found.name) for found in findings)) + 1
    for found in findings:
        if found.problem:
            say(f" {found.name:<{width}}{found.problem.message}", lead="FAIL", colour="red")
            say(f"{'':{width + 5}}try: {found.problem.fix}")
        else:
            say(f" {found.name:<{width}}{found.detail}", lead="ok  ", colour="green")
