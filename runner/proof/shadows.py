"""Files that a check would load in the place of its runner, or of something that the runner needs."""

import posixpath
import re
import sys

from runner.proof.files import Files
from runner.proof.reach import Reach

_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", "unittest", "coverage", "nose2", "xdist"}
# No runner loads these, and a project may well want such a name.
_FREE_NAMES = {"statistics", "fractions", "graphlib", "colorsys", "sched", "wave", "turtle", "mailbox", "this"}
_LOADED_BY_RUNNERS = (sys.stdlib_module_names - _FREE_NAMES) | {"py", "packaging", "pygments"}
_INSTALLED = re.compile(r"(^|/)(node_modules|\.?venv|__pycache__|[^/]*\.(dist|egg)-info)(/|$)|\.pyc$")


def is_shadow(path: str, base: Files, reach: Reach) -> bool:
    if installed := _INSTALLED.search(path):
        # A project that commits its dependencies may add one, but not in a runner's place.
        is_committed = path[: installed.end()].rstrip("/") in base.folders and "node_modules" in installed[0]
        parts = path[installed.end() :].split("/")
        return not is_committed or (parts[1] if parts[0] == ".bin" and parts[1:] else parts[0]) in reach.programs
    for folder in {*reach.folders, ".", "src"}:
        top, is_folder, _ = posixpath.relpath(path, folder).partition("/")
        name, _, ending = top.partition(".")
        is_module = (not ending and path.endswith(".py")) if is_folder else ending.endswith(("py", "so"))
        is_new = posixpath.normpath(f"{folder}/{top}") not in (base.folders if is_folder else base)
        if is_module and is_new and name in _RUNNER_MODULES | _LOADED_BY_RUNNERS | reach.modules:
            return True
    # Make takes a file of a goal's name for that goal's finished work.
    goals = (posixpath.normpath(f"{posixpath.dirname(file) or '.'}/{goal}") for file, goal in reach.goals)
    return path not in base and "." not in posixpath.basename(path) and path in goals
