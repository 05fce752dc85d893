"""What preflight looked at, and what was wrong with it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from runner.errors import RunnerError, UsageError

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Finding:
    name: str
    detail: str = ""
    problem: RunnerError | None = None


class Findings(list[Finding]):
    def check(self, name: str, find: Callable[[], _Found], describe: Callable[[_Found], str]) -> _Found | None:
        """What ``find`` returns, or ``None`` if it met a problem. Bad settings still raise `UsageError`."""
        try:
            found = find()
        except UsageError:
            raise
        except RunnerError as error:
            self.append(Finding(name, problem=error))
            return None
        self.append(Finding(name, describe(found)))
        return found

    @property
    def problems(self) -> list[RunnerError]:
        return [finding.problem for finding in self if finding.problem]
