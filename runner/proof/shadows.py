"""Files that a check would load in the place of its runner, or of something that the runner needs."""

import posixpath
import re
import sys

from runner.proof.files import Files, joined
from runner.proof.reach import Reach

_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", "unittest", "coverage", "nose2", "xdist"}
# No runner loads these, and a project may well want such a name.
_FREE_NAMES = {"statistics", "fractions", "graphlib", "colorsys", "sched", "wave", "turtle", "mailbox", "this"}
_LOADED_BY_RUNNERS = (sys.stdlib_module_names - _FREE_NAMES) | {"py", "packaging", "pygments"}
_INSTALLED = re.compile(
    r"(^|/)(node_modules|__pycache__|[^/]*\.(dist|egg)-info)(/|$)|(^|/)\.?venv($|/(bin|lib|lib64|pyvenv\.cfg)\b)|\.pyc$"
)


def is_shadow(path: str, base: Files, reach: Reach) -> bool:
    if installed := _INSTALLED.search(path):
        folder = path[: installed.end()].rstrip("/")
        # A project that commits its dependencies may add one, but not in a runner's place.
        is_committed = folder.endswith("node_modules") and folder in base.folders
        return not is_committed or _package_of(path[installed.end() :]) in reach.programs
    if any(_shadows_a_module(path, folder, base, reach) for folder in _import_folders(base, reach)):
        return True
    # Make takes a file of a goal's name for that goal's finished work.
    goals = (joined(posixpath.dirname(file), goal) for file, goal in reach.goals)
    return path not in base and "." not in posixpath.basename(path) and path in goals


def _package_of(path_in_node_modules: str) -> str:
    return path_in_node_modules.removeprefix(".bin/").partition("/")[0]


def _import_folders(base: Files, reach: Reach) -> set[str]:
    src_is_package = "src/__init__.py" in base and not reach.mentions("PYTHONPATH")
    return {*reach.folders, "."} | (set() if src_is_package else {"src"})


def _shadows_a_module(path: str, folder: str, base: Files, reach: Reach) -> bool:
    top, is_folder, inside = posixpath.relpath(path, folder).partition("/")
    name, _, ending = top.partition(".")
    is_runner = name in _RUNNER_MODULES | reach.modules
    if not (is_runner or name in _LOADED_BY_RUNNERS) or path in base:
        return False
    if not is_folder:
        return ending.endswith(("py", "so"))
    # A folder with no `__init__.py` gives way to a module of its name, wherever that is.
    makes_package = inside.startswith("__init__.")
    is_new_runner = is_runner and path.endswith(".py") and joined(folder, top) not in base.folders
    return not ending and (makes_package or is_new_runner)
