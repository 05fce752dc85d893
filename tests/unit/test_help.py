import re

import pytest
from typer.testing import CliRunner

from evals.command_line import cli, commands
from runner.cli.app import build
from runner.config.help_groups import HelpGroup


def sections(*words):
    """The first word of each row, by its heading."""
    text = CliRunner().invoke(build(next(iter(words), "--help")), [*words, "--help"]).output
    blocks = re.findall(r"^(\S[^\n]*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {heading: re.findall(r"^  (?:-\w, )?(\S+)", rows, re.MULTILINE) for heading, rows in blocks}


def test_every_command_is_listed_under_a_heading():
    groups = sections()
    del groups["Options"]
    assert sorted(name for names in groups.values() for name in names) == sorted(cli().commands)
    assert "start" in groups["Run a task"]


def test_the_flags_that_matter_come_first():
    groups = sections("start")
    del groups["Arguments"]
    heading, flags = next(iter(groups.items()))
    assert heading == HelpGroup.MAIN
    assert "--verify" in flags


@pytest.mark.parametrize("name", [name for name, command in commands().items() if len(command.params) > 12])
def test_a_command_with_many_flags_lists_them_all_in_short_groups(name):
    groups = sections(*name.split())
    assert max(map(len, groups.values())) <= 16
    listed = [row for rows in groups.values() for row in rows if row != "--help"]
    assert len(listed) == len(commands()[name].params)
