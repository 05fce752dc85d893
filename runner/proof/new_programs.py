"""Programs that a result's set-up has put on the checks' PATH, in the place of those that the base was checked with."""

import posixpath

from runner.proof.reach import Reach
from runner.proof.trial import Trial


def new_programs(base: Trial, result: Trial, reach: Reach) -> set[str]:
    """Where a check could not start on the base, installing its program may have been the task."""
    if base.problem:
        return set()
    new = {path for path in set(result.programs) - set(base.programs) if posixpath.basename(path) in reach.programs}
    unstarted = " ".join(check.complaint for check in base.checks if check.cannot_start).replace(":", " ").split()
    return {path for path in new if posixpath.basename(path) not in unstarted}
