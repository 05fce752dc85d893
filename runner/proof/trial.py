"""One run of the checks on one commit, as the host saw it."""

import re
from collections import Counter

from runner.models import CheckRecord, Counts, Model
from runner.proof.junit import Status

_CANNOT_START = re.compile(
    r"^\S*python[\d.]*: (No module named|can't open file)|^npm (error|ERR!) Missing script|\] Error 127$"
    r"|^make: \*\*\* No (targets specified|rule to make target '[^']*'\.)|^(ba|da)?sh: (\d+: )?(cannot|Can't) open",
    re.MULTILINE,
)
_NOT_FOUND = (126, 127)
_NO_TESTS = re.compile(r"(?im)^no test( file)?s? (found|ran)|^ERROR: file or directory not found|^Error: No test files")
# What a reporter of the project's own choice prints in the place of a summary.
_SIGN_OF_A_TEST = re.compile(r"(?im)\b(ok|pass(e[ds]|ing)?|testcase|assert\w*)\b|[\u2713\u2714]|^\.+$")


class SeenCheck(Model):
    record: CheckRecord
    printed: Counts | None = None
    cases: dict[str, Status] | None = None
    """From its reports."""
    output: str = ""
    """The end of it, redacted."""
    hit_limit: bool = False

    @property
    def has_all_names(self) -> bool:
        """False where a check ran several suites, and only some of them wrote a report."""
        if self.cases is None:
            return False
        return not self.printed or self.printed.ran <= len(self.cases)

    @property
    def counts(self) -> Counts | None:
        return self.counted_by_name if self.has_all_names else self.printed

    @property
    def counted_by_name(self) -> Counts:
        found = Counter((self.cases or {}).values())
        return Counts(
            passed=found["passed"], failed=found["failed"], skipped=found["skipped"], errors=found["unloaded"]
        )

    @property
    def has_failed(self) -> bool:
        """One that ran out of time has shown nothing."""
        return not self.record.passed and not self.record.timed_out

    @property
    def cannot_start(self) -> bool:
        if not self.has_failed or self.counts:
            return False
        return self.record.exit_code in _NOT_FOUND or bool(_CANNOT_START.search(self.output))

    @property
    def found_no_tests(self) -> bool:
        return not (self.counts and any(dict(self.counts).values())) and bool(_NO_TESTS.search(self.output))

    @property
    def shows_no_test(self) -> bool:
        return not self.counts and not _SIGN_OF_A_TEST.search(self.output)

    @property
    def may_test_quietly(self) -> bool:
        """It came to its end, as opposed to a crash or a hang, though perhaps with its output sent elsewhere."""
        if self.record.timed_out:
            return False
        return self.record.passed or not self.output.strip() or "AssertionError" in self.output

    @property
    def complaint(self) -> str:
        """The line that says why it cannot start."""
        lines = self.output.splitlines() or [""]
        return next(filter(_CANNOT_START.search, lines), lines[-1])


class Trial(Model):
    checks: list[SeenCheck] = []
    rewritten: list[str] = []
    """The commit's files that the checks did not see as they are, since set-up changed them."""
    programs: list[str] = []
    """Those that set-up installed in the workspace, and that the checks had first on PATH."""
    problem: str | None = None
    """Why not all of the checks were run."""

    @property
    def passed(self) -> bool:
        return not self.problem and all(check.record.passed for check in self.checks)

    @property
    def counts(self) -> Counts | None:
        found = [counts for check in self.checks if (counts := check.counts)]
        return Counts.total_of(found) if found else None

    @property
    def cases(self) -> dict[str, Status]:
        return {name: status for check in self.checks for name, status in (check.cases or {}).items()}

    def named(self, *statuses: Status) -> list[str]:
        return [name for name, status in self.cases.items() if status in statuses]
