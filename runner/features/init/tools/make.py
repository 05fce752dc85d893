"""Projects with a Makefile. The file is only read: even `make --dry-run` would run parts of it."""

import re

from runner.features.init.ci import Ci
from runner.features.init.project import Project
from runner.features.init.tree import Folder, Tree
from runner.proof.makefile import NAMES

_TESTS = ("test", "tests", "check")
_CHECK = re.compile(r"lint|(unit[-_]?)?tests?([-_](all|unit))?|check")
_SETUP = ("setup", "deps", "bootstrap")


def propose(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    text = tree.text(folder / tree.has(folder, *NAMES)[0])
    rules = re.findall(r"(?m)^([\w./ -]+)::?(?![:=])(?![^\n;]*=)", text)
    targets = {target for rule in rules for target in rule.split()}
    in_ci = [goal for goal in _goals_in_ci(folder, ci) if goal in targets]
    usual = ["lint", next((target for target in _TESTS if target in targets), "")]
    goals = in_ci if set(in_ci) - {"lint"} else [goal for goal in usual if goal in targets]
    setup = [f"make {target}" for target in _SETUP if target in targets]
    return Project("make", folder, setup[:1], [f"make {goal}" for goal in goals]) if goals else None


def settle(projects: list[Project], ci: Ci) -> list[Project]:
    """A Makefile often only calls the other tools, or other Makefiles. Then its checks would repeat theirs."""
    others = [project for project in projects if project.tool != "make"]
    outermost: list[Project] = []
    for project in (project for project in projects if project.tool == "make"):
        if any(outer.folder in project.folder.parents for outer in outermost):
            continue
        outermost.append(project)
        if _goals_in_ci(project.folder, ci) and not ci.uses(project.folder, "cmake"):
            others = [other for other in others if (other.tool, other.folder) != ("cmake", project.folder)]
        inside = [other for other in others if other.folder.is_relative_to(project.folder)]
        if inside:
            project.setup = []
        if any(other.verify for other in inside):
            project.suggested = project.verify
            project.verify = []
    return others + outermost


def _goals_in_ci(folder: Folder, ci: Ci) -> list[str]:
    steps = [step for step in ci.steps(folder, "make") if "-C" not in step.command]
    return list(dict.fromkeys(word for step in steps for word in step.command[1:] if _CHECK.fullmatch(word)))
