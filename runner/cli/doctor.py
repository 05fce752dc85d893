"""`runner doctor`."""

from pathlib import Path

from runner.cli import options
from runner.cli.output import AsJson, say, say_json
from runner.errors import Refusal, RunnerError
from runner.lifecycle.plan import Request
from runner.lifecycle.preflight import Preflight
from runner.store.home import Home


@options.with_settings()
def doctor(
    flags: options.Flags,
    base: options.Base = None,
    workspace: options.Folder = None,
    scratch: options.Scratch = False,
    trusted: options.Trusted = False,
    as_json: AsJson = False,
) -> int:
    """Check everything that a run needs, and name each problem's fix."""
    request = Request("", Path.cwd(), flags, base, workspace=workspace, scratch=scratch, trusted=trusted)
    preflight = Preflight(request, Home.current(), may_install=False)
    if as_json:
        checks = [
            {"name": found.name, "ok": not found.problem, "detail": found.detail}
            | (RunnerError.as_json(found.problem) if found.problem else {})
            for found in preflight.findings
        ]
        error = {"error": Refusal.of(preflight.problems).as_json()} if preflight.problems else {}
        say_json({"ok": not error, "checks": checks, "warnings": preflight.warnings, **error})
    else:
        for found in preflight.findings:
            if found.problem:
                say(f" {found.name:<11}{found.problem.message}", lead="FAIL", colour="red")
                say(f"{'':16}try: {found.problem.fix}")
            else:
                say(f" {found.name:<11}{found.detail}", lead="ok  ", colour="green")
        for warning in preflight.warnings:
            say(f" {warning}", lead="note", colour="yellow")
    return Refusal.exit_code if preflight.problems else 0
