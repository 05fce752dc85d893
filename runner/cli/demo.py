"""`runner demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.live import progress
from runner.cli.output import AsJson, say, say_rows
from runner.cli.summary import exit_code_of, report
from runner.features.demo.sample_run import demo_run
from runner.workspace.saving.stored_result import PATCH_FILE


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Keep the demo's folder, to look around in it.")] = False,
    backend: Annotated[str | None, typer.Option(metavar="NAME", help="The sandbox to use.")] = None,
    as_json: AsJson = False,
) -> int:
    """Try a whole run on a sample project. It needs no account."""
    say("The model in this demo is scripted, and the login is made up. Codex, git and the sandbox are real.", err=True)
    with progress(plain=True) as listener, demo_run(listener, keep=keep, backend=backend) as (result, folder):
        record = result.model_dump(mode="json")
        patch = Path(result.run_dir, PATCH_FILE)
        if as_json:
            report(record, as_json=True)
            return exit_code_of(record)
        if patch.exists():
            say(f"\n{patch.read_text()}")
        report(record | {"next": []}, as_json=False)
    is_kept = folder.exists()
    if is_kept:
        say("\nThat folder is kept." if keep else "\nThat folder is kept, since the run is still open.")
    else:
        say("\nThat folder is gone now (--keep keeps it). Nothing of yours was touched.")
    look = f"cd {shlex.quote(str(folder / 'project'))} && RUNNER_HOME={shlex.quote(str(folder / 'state'))} runner ls"
    own = ["runner doctor", 'runner start --worktree "your task" --verify "your test command"']
    say_rows(("next", command) for command in ([look] if is_kept else []) + own)
    return exit_code_of(record)
