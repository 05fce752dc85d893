"""`runner trust`, and the question that `start` asks in its place."""

import json
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.output import AsJson, can_ask, confirm, say, say_json, say_rows
from runner.errors import UsageError
from runner.preflight.project import Project
from runner.store.home import Home
from runner.workspace.git import git_version

ProjectFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A repository or a plain folder.")]


def trust(
    folder: ProjectFolder = Path(),
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the trust back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Allow this repository's code to run in the same sandbox as your agent and its login."""
    project = project_in(folder)
    home = Home.current()
    if revoke:
        project.revoke(home)
    else:
        project.grant(home)
    terms = {} if revoke else project.shown_terms(home)
    if as_json:
        say_json({"folder": str(project.folder), "trusted": not revoke, "terms": terms})
        return
    say(f" {project.folder}", lead="no longer trusted:" if revoke else "trusted:")
    say_rows(_term_rows(terms))


def project_in(folder: Path) -> Project:
    if not folder.is_dir():
        raise UsageError("bad_option", f"{folder} is not a folder", "name a repository or a folder")
    git_version()
    return Project.at(folder.resolve())


def ask_for_trust(project: Project) -> bool:
    if not can_ask():
        return False
    say(f"The code in {project.folder} and its dependencies will run beside your agent's login.", err=True)
    say_rows(_term_rows(project.shown_terms(Home.current())), err=True)
    return confirm("Trust it from now on?")


def _term_rows(terms: dict[str, object]) -> list[tuple[str, str]]:
    return [("it sets", f"{key} = {json.dumps(value, ensure_ascii=False)}") for key, value in terms.items()]
