"""Every `runner` command that the skill, the README and the docs show must be one that the real CLI accepts."""

import re
from typing import get_args

import pytest
import yaml

from evals.command_line import calls_in, commands, parse_runner
from evals.rig import ROOT
from runner.config.settings import AuthMode
from runner.features.skill import NAME, rule
from runner.outcomes import STILL_RUNNING_EXIT, Outcome

SKILL = ROOT / "skill" / NAME
SKILL_PAGES = sorted(SKILL.rglob("*.md"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *SKILL_PAGES]

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
NAMES_RUNNER = re.compile(r"(^|[\s/(])runner ")


def shown(text):
    """Shell text, and whether it is whole. A command inside a sentence may leave out its arguments."""
    for language, body in FENCE.findall(text):
        body = body.replace("\\\n", " ")
        if prompted := re.findall(r"^ *\$ (.*)", body, re.MULTILINE):
            yield from ((line, True) for line in prompted)
        elif language in ("sh", "bash", "shell"):
            yield body, True
        else:
            yield from ((line, True) for line in re.findall(r"^ *((?:\S*/)?runner [a-z-].*)", body, re.MULTILINE))
    for span in re.findall(r"`([^`]+)`", FENCE.sub("", text)):
        yield " ".join(span.split()).replace("\\|", "|"), False


def spellings(line):
    """A synopsis such as `reconcile [ID] --adopt|--discard` stands for each of its choices."""
    line = re.sub(r"(?<=\s)\[([^]\"']*)\]", r"\1", line).replace("…", "").replace(" ...", "")
    if choice := re.search(r"[\w-]+(\|[\w-]+)+", line):
        for one in choice[0].split("|"):
            yield from spellings(line[: choice.start()] + one + line[choice.end() :])
    else:
        yield line


def mistakes(text):
    found = []
    for line, whole in shown(text):
        try:
            for spelled in spellings(line) if NAMES_RUNNER.search(line) else ():
                for call in calls_in(spelled):
                    if call.program == "runner":
                        parse_runner(call.words[1:], whole=whole)
        except ValueError as error:
            found.append(f"{line}: {error}")
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_on_the_page_parses(page):
    assert mistakes(page.read_text()) == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("Type `runner strat`.", "No such command"),
        ("Type `runner auth\nstatos`.", "No such command"),
        ("| `runner auth reconcile ID --adopt\\|--drop` |", "--drop"),
        ("`runner clean [ID] [--everything]`", "--everything"),
        ("```sh\ncd x && .venv/bin/runner start x \\\n  --verfy y\n```", "--verfy"),
        ("```sh\nid=$(runner delegate x --ro /srv)\n```", "--ro"),
        ("```console\n$ runner wait\nverified\n```", "Missing argument"),
        ("```\nrunner start x --auth borrow\n```", "auth"),
        ("`runner start x --timeout soon`", "timeout"),
    ],
)
def test_a_wrong_command_is_noticed(text, complaint):
    [mistake] = mistakes(text)
    _command, _, cause = mistake.partition(": ")
    assert complaint in cause


def test_every_flag_that_the_skill_mentions_exists():
    parameters = [parameter for command in commands().values() for parameter in command.params]
    real = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
    mentioned = {flag for page in SKILL_PAGES for flag in re.findall(r"`(--[a-z-]+)", page.read_text())}
    assert mentioned
    assert mentioned <= real


def test_the_skill_covers_every_outcome_exit_code_login_mode_and_allowed_command():
    main = (SKILL / "SKILL.md").read_text()
    codes = {outcome.exit_code() for outcome in Outcome if outcome is not Outcome.CANCELLED} | {
        2,
        3,
        STILL_RUNNING_EXIT,
    }
    assert [code for code in codes if f"\n| {code} |" not in main] == []
    assert [name for name in rule.ALLOWED if f"runner {name}" not in main] == []
    assert [o for o in Outcome if f"\n| `{o}` |" not in (SKILL / "references/outcomes.md").read_text()] == []
    assert [m for m in get_args(AuthMode) if f"\n| `{m}`" not in (SKILL / "references/logins.md").read_text()] == []


def test_the_skill_is_short_well_formed_and_leads_to_every_reference():
    _, front, body = (SKILL / "SKILL.md").read_text().split("---\n", 2)
    about = yaml.safe_load(front)
    assert about["name"] == NAME
    assert 0 < len(about["description"]) <= 1024
    assert len(body.splitlines()) < 100
    assert f"${NAME}" in yaml.safe_load((SKILL / "agents/openai.yaml").read_text())["interface"]["default_prompt"]
    linked = {page.parent / link for page in SKILL_PAGES for link in re.findall(r"\]\(([^)]+)\)", page.read_text())}
    assert linked == set((SKILL / "references").iterdir())
