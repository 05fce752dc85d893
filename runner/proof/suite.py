"""Which of a project's files are its tests."""

import re
from fnmatch import fnmatchcase

from runner.proof.files import Files
from runner.proof.reach import Reach
from runner.workspace.saving.path_rules import is_at_or_below

_IN_TEST_FOLDER = re.compile(r"(^|/)(tests?|__tests__|__mocks__|__snapshots__|testdata|e2e)(/|$)", re.IGNORECASE)
_SUPPORT = re.compile(r"(^|/)test(ing)?[_-]?(utils?|helpers?|support|setup)[./]|_test\.go$|\.snap$", re.IGNORECASE)
# Ordinary code has such names too, so the content must agree.
_NAMED_LIKE_A_TEST = re.compile(r"(^|/)(specs?/|testing/|test[^/]*$)|([._-](tests?|spec)|(?-i:Tests?))\.\w+$", re.I)
_HOLDS_TESTS = re.compile(
    r"^\s*(?:async )?def test|^\s*(?:it|test|describe|suite)(?:\.\w+)* ?[(\"']|\bTestCase\b|^\s*@[Tt]est\b"
    r"|^\s*TEST(?:_\w+)?\(|^\s*assert\b|#\[test\]|\bexpect\(",
    re.MULTILINE,
)
_PROSE = (".md", ".rst", ".txt", ".lock")
_OWN_PATTERNS = re.compile(r"(?m)^python_files\s*=(.*(?:\n[ \t\]].*)*)")
PYTEST_CONFIGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")


class Suite:
    def __init__(self, base: Files, reach: Reach) -> None:
        self._base = base
        self._given = reach.tests
        configs = (base.text(path) for path in base.named(*PYTEST_CONFIGS)) if "pytest" in reach.programs else ()
        lists = (listed for config in configs for listed in _OWN_PATTERNS.findall(config))
        self._patterns = [pattern for listed in lists for pattern in re.findall(r"[\w*/.-]+", listed)]

    def has(self, path: str, result: Files) -> bool:
        """For a file that the base has, what the result made of it does not count."""
        if _IN_TEST_FOLDER.search(path) or _SUPPORT.search(path):
            return True
        if path.endswith(_PROSE):
            return False
        files = self._base if path in self._base else result
        if not (self._is_named(path) or is_at_or_below(path, self._given)):
            return False
        text = files.text(path)
        if self._is_named(path):
            return bool(_HOLDS_TESTS.search(text))
        # A runner can be given a folder of sources, and those may well assert.
        return any("assert" not in found for found in _HOLDS_TESTS.findall(text))

    def _is_named(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        globs = (given.replace("**/", "*") for given in self._given)
        return (
            bool(_NAMED_LIKE_A_TEST.search(path))
            or any(fnmatchcase(name, pattern) for pattern in self._patterns)
            or any(fnmatchcase(path, glob) for glob in globs)
        )
