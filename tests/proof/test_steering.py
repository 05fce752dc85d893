"""What is put back, and what stays as the result has it."""

import os

import pytest

from runner.proof.files import TEXT_LIMIT, Files
from runner.proof.steering import Steering
from runner.workspace.saving.fsck import TreeEntry

pytestmark = pytest.mark.promise(7)

TEST = "def test_a():\n    assert True\n"
PROJECT = {"dates.py": "", "tests/test_a.py": TEST}


class Tree(Files):
    def __init__(self, texts):
        super().__init__(git=None, commit="0" * 40)
        self._whole = texts
        self.entries = {path: TreeEntry("100644", path) for path in texts}

    def _start_of(self, blob):
        return os.fsencode(self._whole[blob])[:TEXT_LIMIT]


def changes(check, base, edits):
    return Steering(Tree(base), [check], ".").changes_in(Tree(base | edits), edits)


def is_put_back(check, base, path, text="changed"):
    return changes(check, base, {path: text}).paths == [path]


def as_judged(check, base, path, text):
    """The file's text in the run of the base's tests."""
    found = changes(check, base, {path: text})
    return found.manifests.get(path, base.get(path) if found.paths else text)


CONDITIONAL = "test:\nifdef CI\n\tpytest -v\nelse\n\tpytest\nendif\n"
MAKEFILES = [
    {"Makefile": CONDITIONAL},
    {"Makefile": "ifdef CI\ntest: a\nelse\ntest:\nendif\n\tpytest\n"},
    {"Makefile": "\ufefftest:\n\tpytest\n"},
    {"Makefile": "test: \\\r\n  unit\r\nunit:\r\n\tpytest\r\n"},
    {"Makefile": "include mk/all.mk\n", "mk/all.mk": "include mk/t.mk\n", "mk/t.mk": "test:\n\tpytest\n"},
    {"Makefile": "include $(wildcard mk/*.mk)\n", "mk/t.mk": "test:\n\tpytest\n"},
]


@pytest.mark.parametrize("files", MAKEFILES)
def test_a_recipe_is_found(files):
    assert "pytest" in Steering(Tree(files), ["make test"], ".").reach.programs


@pytest.mark.parametrize(
    "check",
    [
        "make check",
        "make all",
        "make -C build test",
        "sh scripts/test.sh -n auto",
        "node run.js --check",
        "pdm run test",
        "hatch run test",
        "pipenv run test",
        "ls tests/*.sh | xargs -n1 sh",
        "sh generated/*.sh",
        "./sort",
    ],
)
def test_a_check_that_cannot_be_followed_runs_code(check):
    base = PROJECT | {"scripts/test.sh": 'pytest "$@"', "Makefile": "all: generated\n\techo done\n"}
    assert is_put_back(check, base, "tests/test_a.py")


@pytest.mark.parametrize("check", ["make lint", "uv run ruff check", "sh -n a.sh", "node --check a.js", "test -f a"])
def test_a_check_that_only_reads_runs_no_code(check):
    base = PROJECT | {"Makefile": "lint: dates.py types\n\truff check\ntypes:\n\tmypy\n"}
    assert not is_put_back(check, base, "tests/test_a.py")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CONDITIONAL.replace("\tpytest\n", "\ttrue\n"), True),
        (f"CI = 1\n{CONDITIONAL}", True),
        (f"{CONDITIONAL}clean:\nifdef ALL\n\trm -r build\nendif\n", False),
    ],
)
def test_a_conditional_belongs_to_its_rule(text, expected):
    assert is_put_back("make test", {"Makefile": CONDITIONAL}, "Makefile", text) == expected


@pytest.mark.parametrize(
    ("check", "path", "text"),
    [
        ("uv run --extra dev make test", "Makefile", "test:\n\tpytest\n"),
        ("uv run --with pytest make test", "Makefile", "test:\n\tpytest\n"),
        ("uv run --extra dev just test", "justfile", "test:\n  pytest\n"),
        ("uv run --extra dev scripts/all.sh", "scripts/all.sh", "pytest\n"),
        ("pipenv run test", "Pipfile", '[scripts]\ntest = "pytest"\n'),
    ],
)
def test_a_wrapped_command_is_followed(check, path, text):
    assert is_put_back(check, {path: text}, path, text.replace("pytest", "true"))
