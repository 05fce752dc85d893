"""`runner doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.cli import options
from runner.cli.output import AsJson, say, say_json
from runner.config.settings import Settings
from runner.errors import Refusal, RunnerError
from runner.preflight.findings import Finding
from runner.preflight.planner import examine
from runner.preflight.request import Request
from runner.store.home import Home

_FULL = "Also test the boundary with two real runs, which use a scripted model and a made-up login."


@options.with_settings("doctor")
def doctor(
    flags: options.Flags,
    base: options.Base = None,
    workspace: options.Folder = None,
    scratch: options.Scratch = False,
    trusted: options.Trusted = False,
    full: Annotated[bool, typer.Option("--full", help=_FULL)] = False,
    as_json: AsJson = False,
) -> int:
    """Check everything that a run needs, and name each problem's fix."""
    request = Request("", Path.cwd(), flags, base, workspace=workspace, scratch=scratch, trusted=trusted)
    preflight = examine(request, Home.current(), may_install=False)
    findings = list(preflight.findings)
    if not as_json:
        _say_findings(findings)
    # The boundary needs neither a login nor a repository, so only these two can stand in its way.
    if full and not any(found.problem for found in findings if found.name in ("git", "sandbox")):
        say("Testing the boundary. The model is scripted, and the login is made up.", err=True)
        observed = _boundary_findings(preflight.settings)
        findings += observed
        if not as_json:
            _say_findings(observed)
    problems = [found.problem for found in findings if found.problem]
    if as_json:
        checks = [
            {"name": found.name, "ok": not found.problem, "detail": found.detail}
            | (RunnerError.as_json(found.problem) if found.problem else {})
            for found in findings
        ]
        error = {"error": Refusal.of(problems).as_json()} if problems else {}
        say_json({"ok": not error, "checks": checks, "warnings": preflight.warnings, **error})
    else:
        for warning in preflight.warnings:
            say(f" {warning}", lead="note", colour="yellow")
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


def _say_findings(findings: list[Finding]) -> None:
    width = max(10, *(len(found.name) for found in findings)) + 1
    for found in findings:
        if found.problem:
            say(f" {found.name:<{width}}{found.problem.message}", lead="FAIL", colour="red")
            say(f"{'':{width + 5}}try: {found.problem.fix}")
        else:
            say(f" {found.name:<{width}}{found.detail}", lead="ok  ", colour="green")
