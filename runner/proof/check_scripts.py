"""Whether a script that a check runs judges the code, or is the code. Only its name, text and use can tell."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

_NAMED_LIKE_A_TEST = re.compile(r"(^|[/._-])((run|self|smoke)?tests?|smoke|e2e|specs?)([/._-]|$)", re.IGNORECASE)
# Programs under test have these in their names too.
_CHECK_WORD = r"((run|self|smoke)?checks?|verify|validate|lint|ci|grade|asserts?)"
_NAMED_LIKE_A_CHECK = re.compile(rf"(^|[/._-]){_CHECK_WORD}([/._-]|$)", re.IGNORECASE)
_ENTRY_POINTS = ("main", "__main__", "app", "cli", "index", "server")
_TOOL_FOLDER = re.compile(r"(^|/)\.?(scripts?|tools?|ci|checks?|hack|dev)/")
_SHELL_START = re.compile(r"#!.*\b(ba|z|da)?sh\b|(?!#!)")

_RUNS_TESTS = re.compile(r"\b(pytest|unittest|jest|vitest|mocha|ctest|(npm|go|cargo|make) test|node --test)\b")
_FAILS_ON_PURPOSE = re.compile(r"\bassert|\b(System)?[Ee]xit\((?!\s*(0?\s*\)|main\())|\bexitCode\b")
_MAY_FAIL = re.compile(r"\b(raise|throw)\b|\bexit\(main\(")
_RETURNS_FAILURE = re.compile(r"\breturn 1\b")
_SHELL_FAILS = re.compile(r"\bexit +[^0\s]")
_COMPARES_FILES = re.compile(r"\b(grep -\w*q|diff|cmp)\b")
_CAPTURES_OUTPUT = re.compile(r"\$\((\./|(ba)?sh |python|node )")
_COMPARES_WORDS = re.compile(r"(\[|\btest) .{1,200} (!?=|==|-eq|-ne) ")
_IMPORT = re.compile(r"""(?:\bimport|\bfrom|\brequire\()\s*["']?(?:\./)?([\w-]+)""")


@dataclass(frozen=True)
class Script:
    path: str
    text: str

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path) or "."

    @property
    def is_shell(self) -> bool:
        has_no_ending = "." not in posixpath.basename(self.path)
        return self.path.endswith((".sh", ".bash")) or (has_no_ending and bool(_SHELL_START.match(self.text)))

    @property
    def is_tool(self) -> bool:
        return bool(_TOOL_FOLDER.search(self.path))

    @property
    def is_named_like_a_test(self) -> bool:
        return bool(_NAMED_LIKE_A_TEST.search(self.path))

    @property
    def is_named_like_a_check(self) -> bool:
        return self.is_named_like_a_test or bool(_NAMED_LIKE_A_CHECK.search(self.path))

    def judges(self, *, operands: Sequence[str], is_read: bool) -> bool:
        """One that is given input, or whose output is read, is most likely under test."""
        if self.is_named_like_a_test or _RUNS_TESTS.search(self.text):
            return True
        has_input = any(not word.startswith("-") for word in operands)
        is_validator = has_input and "validat" in self._stem and not self.is_tool
        if self.is_named_like_a_check and not is_validator:
            return not is_read or self.is_tool or bool(re.fullmatch(_CHECK_WORD, self._stem))
        if is_read or not self.text:
            return False
        if self.is_shell:
            return not operands or self._compares
        if operands:
            return False
        if self.is_tool:
            return bool(_FAILS_ON_PURPOSE.search(self.text) or _MAY_FAIL.search(self.text))
        returns_failure = "exit(main())" in self.text and _RETURNS_FAILURE.search(self.text)
        return self._stem not in _ENTRY_POINTS and bool(returns_failure or _FAILS_ON_PURPOSE.search(self.text))

    def judges_for(self, sourcing: "Script") -> bool:
        """For a shell library, which its own test has to source too."""
        is_beside = self.is_tool and self.path.startswith(f"{sourcing.folder}/")
        return is_beside and not sourcing.is_test_of(self._stem) and bool(_SHELL_FAILS.search(self.text))

    def is_test_of(self, name: str) -> bool:
        return self.is_named_like_a_test and bool(re.search(rf"(^|[._-]){re.escape(name)}([._-]|$)", self._stem))

    def helpers(self) -> list[str]:
        """Where the modules that it imports from its own folder would be."""
        names = (name for name in _IMPORT.findall(self.text) if self.is_tool and not self.is_test_of(name))
        return [f"{self.folder}/{name}{ending}" for name in names for ending in (".py", ".js", ".mjs", ".cjs")]

    @property
    def _stem(self) -> str:
        return posixpath.splitext(posixpath.basename(self.path))[0]

    @property
    def _compares(self) -> bool:
        compares_output = _CAPTURES_OUTPUT.search(self.text) and _COMPARES_WORDS.search(self.text)
        return bool(compares_output or _COMPARES_FILES.search(self.text))
