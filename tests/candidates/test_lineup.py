"""Dealing agents and models to candidates."""

import pytest

from runner.errors import UsageError
from runner.runs.candidates.lineup import deal, from_python

CODEX = {"agent": "codex"}
CLAUDE = {"agent": "claude"}
BOTH = {"agent": ["codex", "claude"]}
URL = "https://example.com/v1?key=made-up"


@pytest.mark.parametrize(
    ("typed", "dealt"),
    [
        ({}, [{}, {}]),
        ({"model": ["a", "b=c"]}, [{"model": "a"}, {"model": "b=c"}, {"model": "a"}]),
        (BOTH, [CODEX, CLAUDE, CODEX]),
        (BOTH | {"model": ["claude=a", "claude=b"]}, [CODEX, CLAUDE | {"model": "a"}, CLAUDE | {"model": "b"}]),
        (BOTH | {"model_url": [f"claude={URL}"]}, [CODEX, CLAUDE | {"model_url": URL}]),
        (BOTH | {"auth": ["codex=copy", "broker"]}, [CODEX | {"auth": "copy"}, CLAUDE | {"auth": "broker"}]),
        (
            {"agent": ["codex", "command"], "agent_command": ["x", "y"], "model": ["command=m"]},
            [CODEX, {"agent_command": "x", "model": "m"}, {"agent_command": "y", "model": "m"}],
        ),
    ],
)
def test_they_are_dealt_round(typed, dealt):
    assert deal(len(dealt), typed) == dealt


@pytest.mark.parametrize(
    ("count", "typed", "fix"),
    [
        (0, {}, "1 to 9"),
        (10, {}, "1 to 9"),
        (2, {"model": ["a", "b", "c"]}, "--candidates 3"),
        (2, BOTH | {"model": ["a"]}, "--model codex=a or --model claude=a"),
        (2, BOTH | {"model_url": [URL]}, "--model-url codex=URL or --model-url claude=URL"),
        (2, {"model": ["claude=a"]}, "add --agent claude"),
        (2, {"model_url": [URL, "https://example.com"]}, "give it once"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_fix(count, typed, fix):
    with pytest.raises(UsageError) as refused:
        deal(count, typed)
    assert fix in refused.value.fix
    assert "made-up" not in str(refused.value)


@pytest.mark.parametrize(
    ("candidates", "shared", "cause"),
    [
        ("2", {}, "neither a number"),
        ([], {}, "cannot be 0"),
        ([{}, {"verify": ["true"]}], {}, "cannot differ in `verify`"),
        ([CODEX, CLAUDE], {"model": "a"}, "belongs to one agent"),
        ([CLAUDE, CLAUDE], CODEX | {"model_url": URL}, "belongs to one agent"),
    ],
)
def test_so_it_is_from_python(candidates, shared, cause):
    with pytest.raises(UsageError, match=cause):
        from_python(candidates, shared)
