"""Which of a project's files are its tests."""

import re
from fnmatch import fnmatchcase

from runner.proof.files import Files
from runner.proof.reach import Reach
from runner.workspace.saving.path_rules import is_at_or_below

_IN_TEST_FOLDER = re.compile(
    r"(^|/)(tests?|unittests?|__(tests|mocks|snapshots|fixtures)__|testdata|e2e)(/|$)|[_-]tests/", re.IGNORECASE
)
_SUPPORT = re.compile(r"(^|/)test(ing)?[_-]?(utils?|helpers?|support|setup)[./]|_test\.go$|\.snap$", re.IGNORECASE)
# Ordinary code has such names too, so the content must agree.
_NAMED_LIKE_A_TEST = re.compile(
    r"(^|/)(specs?/|testing/|tests?(?-i:[._A-Z\d-])[^/]*$)|([._-](tests?|spec)|(?-i:Tests?))\.\w+$", re.IGNORECASE
)
_HOLDS_PYTHON_TESTS = re.compile(r"(?m)^[ \t]*(?:async )?def test|\bTestCase\b")
_HOLDS_OTHER_TESTS = re.compile(
    r"""(?m)^[ \t]*(?:(?:it|test|describe|suite)(?:\.\w+)* ?[("']|@[Tt]est\b|TEST(?:_\w+)?\()"""
    r"|\bTestCase\b|#\[test\]|(?<![.\w])(?:chai\.)?expect\(|^[ \t]*def test"
)
_ASSERTS = re.compile(r"(?m)^[ \t]*assert\b")
_HAS_MAIN = re.compile(r"\bmain ?\(")
_C_ENDINGS = (".c", ".cc", ".cpp", ".cxx")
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
        name = path.rpartition("/")[2]
        if self._is_run(path) or (name.startswith("test_") and name.endswith(".py")):
            return holds_tests(path, files) or _judges_by_exit_code(path, files)
        if _NAMED_LIKE_A_TEST.search(path):
            return holds_tests(path, files) or (not name.endswith(".py") and _judges_by_exit_code(path, files))
        # A runner can be given a folder of sources, and those may well assert.
        if is_at_or_below(path, self._given):
            return holds_tests(path, files)
        if name.startswith("test") and name.endswith(_C_ENDINGS):
            return bool(_HAS_MAIN.search(files.text(path)))
        # unittest asks for no separator.
        return fnmatchcase(name, "test*.py") and "TestCase" in files.text(path)

    def _is_run(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        is_given = any(fnmatchcase(path, given.replace("**/", "*")) for given in self._given)
        return is_given or any(fnmatchcase(name, pattern) for pattern in self._patterns)


def holds_tests(path: str, files: Files) -> bool:
    pattern = _HOLDS_PYTHON_TESTS if path.endswith(".py") else _HOLDS_OTHER_TESTS
    return bool(pattern.search(files.text(path)))


def _judges_by_exit_code(path: str, files: Files) -> bool:
    text = files.text(path)
    is_program = path.endswith((".sh", ".bash")) or (path.endswith(_C_ENDINGS) and _HAS_MAIN.search(text))
    return bool(is_program or _ASSERTS.search(text))
