"""Programs that a result's set-up has put on the checks' PATH, in the place of those that the base was checked with."""

from posixpath import basename

from runner.proof import programs
from runner.proof.reach import Reach
from runner.proof.trial import Trial

_START_OTHERS = programs.SHELLS | programs.INTERPRETERS | programs.WRAPPERS | programs.ENVIRONMENTS
# No check's text shows these, where a program starts with `#!/usr/bin/env` or npm runs a script.
_START_SCRIPTS = frozenset({"sh", "bash", "node", "python", "python3", "perl", "ruby"})


def new_programs(base: Trial, result: Trial, reach: Reach) -> set[str]:
    """Where a check could not start on the base, installing its program may have been the task."""
    if base.problem:
        return set()
    complaints = " ".join(check.complaint for check in base.checks if check.cannot_start)
    used = reach.programs | {word for word in reach.words if programs.name_of(word) in _START_OTHERS}
    used |= set() if complaints else _START_SCRIPTS
    used -= set(map(basename, complaints.replace(":", " ").split()))
    return {path for path in set(result.programs) - set(base.programs) if basename(path) in used}
