"""`runner init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.output import AsJson, say, say_json, say_rows
from runner.cli.trust import ProjectFolder, project_in
from runner.config.layers import REPOSITORY_FILE
from runner.errors import Refusal
from runner.features.init.personal import add_settings, configured_variables
from runner.features.init.proposal import Proposal, propose
from runner.features.init.tools import TOOLS
from runner.files import write_atomically
from runner.preflight.project import Project
from runner.store.home import Home
from runner.text import storable

_LABELS = {
    "setup": "set-up",
    "setup_inputs": "inputs",
    "verify": "checks",
    "setup_allow_host": "hosts",
    "env": "variables",
}


def init(
    folder: ProjectFolder = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace a runner.toml that is there.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the file, and write nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a runner.toml with this project's set-up and checks."""
    project = project_in(folder)
    if project.repository and not project.repository.checkout:
        raise Refusal("bad_workspace", f"{project.folder} is a git directory", "change to a checkout")
    path = project.folder / REPOSITORY_FILE
    if os.path.lexists(path) and not (force or dry_run):
        raise Refusal("config_exists", f"{path} exists", "--dry-run prints the proposal, and --force replaces the file")
    config_file = Home.current().config_file
    proposal = propose(project.folder, project.repository, configured_variables(config_file))
    if not dry_run:
        write_atomically(path, proposal.text().encode(), mode=0o666)
        _add_personal(proposal, config_file)
    commands = [] if dry_run else _next_commands(proposal, project, folder)
    if as_json:
        say_json({"path": storable(str(path)), "written": not dry_run, **proposal.as_json(), "next": commands})
    elif dry_run:
        say(proposal.text().rstrip())
        say_rows(_personal_rows(proposal.personal_settings, config_file), err=True)
        say_rows((("notes", note) for note in proposal.personal_notes), err=True)
    else:
        say(f" {path}", lead="written:", colour="green")
        _show(proposal)
        say_rows(_personal_rows(proposal.personal_settings, config_file))
        say_rows(("notes", note) for note in [*proposal.notes, *proposal.personal_notes])
        say_rows(("next", command) for command in commands)


def _add_personal(proposal: Proposal, config_file: Path) -> None:
    """A file that a dotfile manager keeps read-only is no reason to fail."""
    try:
        add_settings(config_file, proposal.personal_settings)
    except OSError as error:
        note = f"{storable(str(config_file))} was not changed ({error.strerror}): add your own settings to it yourself"
        proposal.personal_notes.append(note)


def _show(proposal: Proposal) -> None:
    found = ", ".join(f"{project.tool} in {project.folder}/" for project in proposal.projects)
    say_rows([("found", found or f"no project of {', '.join(TOOLS)}")])
    for key, label in _LABELS.items():
        say_rows((label, value) for value in proposal.settings[key])


def _personal_rows(settings: dict[str, list[str]], config_file: Path) -> list[tuple[str, str]]:
    return [("your own", f"{key} in {config_file}: {value}") for key, values in settings.items() for value in values]


def _next_commands(proposal: Proposal, project: Project, typed: Path) -> list[str]:
    commands = [] if typed == Path() else [shlex.join(["cd", storable(str(project.folder))])]
    commands.append("runner trust")
    if not project.repository:
        return [*commands, 'runner start --workspace . "your task"']
    commands += ["runner prepare"] if proposal.settings["setup"] else []
    commit = f'git add {REPOSITORY_FILE} && git commit -m "Add {REPOSITORY_FILE}" {REPOSITORY_FILE}'
    return [*commands, commit, 'runner start --worktree "your task"']
