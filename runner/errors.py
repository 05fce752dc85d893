"""The few exceptions that reach a user. Each names a cause and a fix."""

from collections.abc import Sequence
from typing import Any


class RunnerError(Exception):
    """Something failed outside a run, or inside the runner itself."""

    exit_code = 1

    def __init__(self, code: str, message: str, fix: str = "") -> None:
        super().__init__(code, message, fix)
        self.code = code
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message} (try: {self.fix})" if self.fix else self.message

    def as_json(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, "fix": self.fix}


class UsageError(RunnerError):
    """A flag, a config value or an input file is wrong."""

    exit_code = 2


class Refusal(RunnerError):
    """The request is well formed, but carrying it out is unsafe or impossible. Nothing was changed."""

    exit_code = 3

    def __init__(self, code: str, message: str, fix: str = "", problems: Sequence[RunnerError] = ()) -> None:
        super().__init__(code, message, fix)
        self.problems = tuple(problems)

    @classmethod
    def of(cls, problems: Sequence[RunnerError]) -> "Refusal":
        """Report several problems at once."""
        code = problems[0].code if len(problems) == 1 else "preflight_failed"
        message = "; ".join(problem.message for problem in problems)
        return cls(code, message, "; ".join(problem.fix for problem in problems), problems)

    def as_json(self) -> dict[str, Any]:
        return {**super().as_json(), "problems": [RunnerError.as_json(problem) for problem in self.problems or [self]]}


def describe(error: BaseException) -> str:
    """One line for an error of any kind."""
    if isinstance(error, RunnerError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"
