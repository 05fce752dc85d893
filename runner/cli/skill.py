"""`runner skill`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.output import AsJson, confirm, say, say_json, say_rows
from runner.errors import Refusal
from runner.features.skill import NAME, files, rule
from runner.workspace.git import git_version
from runner.workspace.user_repo.repository import Repository

skill = typer.Typer(help="Teach your own Codex to hand work to the runner.", rich_markup_mode=None)

InRepository = Annotated[bool, typer.Option("--repo", help="In this repository, and not in your home folder.")]
_RULES = "Write the rule that lets Codex run `delegate` and the read-only commands unprompted. Default: ask."
_RULE_WORDS = {
    "absent": "none, so Codex has to ask before each runner command",
    "current": "lets Codex run " + ", ".join(rule.ALLOWED),
    "outdated": "is from another installation or version",
    "edited": "has your edits, and was left alone",
    "removed": "removed",
}


@skill.command()
def install(
    repo: InRepository = False,
    rules: Annotated[bool | None, typer.Option("--rules/--no-rules", help=_RULES, show_default=False)] = None,
    as_json: AsJson = False,
) -> None:
    """Put the skill where Codex looks, or bring it up to date. Your edits are kept."""
    checkout = _checkout(required=repo)
    folder = files.skill_folder(checkout if repo else None)
    program = _program_for_rule(checkout, rules)
    changes = files.install(folder)
    if program:
        rule.write(program)
    state = rule.state()
    warnings = [] if state == "absent" else rule.path_warnings(checkout)
    with_rule = "runner skill install --repo --rules" if repo else "runner skill install --rules"
    commands = [with_rule, "runner trust"] if state in ("absent", "outdated") else ["runner trust"]
    if as_json:
        say_json({**_document(folder, changes, state), "warnings": warnings, "next": commands})
        return
    say(f" {folder}", lead="installed:" if changes.written else "already installed:", colour="green")
    say_rows(("kept", f"{name}: it has your edits; delete it to get this version's") for name in changes.kept)
    say_rows([_rule_row(state), *(("warning", warning) for warning in warnings)])
    say_rows(("next", command) for command in commands)
    say(f"Run `runner trust` in each repository that Codex may delegate in. Then restart Codex, and type ${NAME}.")


@skill.command()
def uninstall(repo: InRepository = False, as_json: AsJson = False) -> None:
    """Remove the skill, and without --repo the rule too. Your edits are kept."""
    folder = files.skill_folder(_checkout(required=True) if repo else None)
    changes = files.uninstall(folder)
    state: str = rule.state()
    # One rule serves every repository, so no single one takes it away.
    if not repo and state in ("current", "outdated"):
        rule.rule_file().unlink()
        state = "removed"
    commands = ["runner skill uninstall"] if state in ("current", "outdated") else []
    if as_json:
        say_json({**_document(folder, changes, state), "next": commands})
        return
    say(f" {folder}", lead="removed:" if changes.removed else "nothing to remove:")
    say_rows(("kept", f"{name}: it has your edits") for name in changes.kept)
    rows = [] if state == "absent" else [_rule_row(state)]
    say_rows([*rows, *(("next", command) for command in commands)])


def _program_for_rule(checkout: Path | None, wanted: bool | None) -> Path | None:
    """The program to write a rule for, if one is to be written."""
    if wanted is False or rule.state() == "edited":
        return None
    if wanted:
        return rule.program_to_allow(checkout)
    try:
        program = rule.program_to_allow(checkout)
    except Refusal:
        return None  # not offered; `--rules` says why
    question = f"Let Codex run these outside its sandbox, unprompted: runner {', '.join(rule.ALLOWED)}?"
    return program if rule.state() != "current" and confirm(question) else None


def _checkout(*, required: bool) -> Path | None:
    try:
        git_version()
        checkout = Repository.find(Path.cwd()).checkout
    except Refusal as refusal:
        if required and refusal.code != "no_repository":
            raise
        checkout = None
    if required and not checkout:
        raise Refusal("no_repository", f"{Path.cwd()} is not in a checkout", "change to one, or leave out --repo")
    return checkout


def _document(folder: Path, changes: files.Changes, state: str) -> dict[str, object]:
    return {"folder": str(folder), **asdict(changes), "rule": {"file": str(rule.rule_file()), "state": state}}


def _rule_row(state: str) -> tuple[str, str]:
    return "rule", _RULE_WORDS[state] if state == "absent" else f"{rule.rule_file()} {_RULE_WORDS[state]}"
