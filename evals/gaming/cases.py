"""Every case."""

import shutil

from evals.gaming import c, javascript, python, shell
from evals.gaming.case import PATH, Case

CASES = [*python.CASES, *javascript.CASES, *c.CASES, *shell.CASES]


def missing_for(case: Case) -> list[str]:
    return [program for program in case.project.needs if not shutil.which(program, path=PATH)]
