"""C and C++ projects that CMake builds."""

import re
import shlex

from runner.features.init.ci import Ci
from runner.features.init.project import Project
from runner.features.init.tree import Folder, Tree

_LISTS = "CMakeLists.txt"
_BUILD_FOLDERS = ("build", "_build", "cmake-build")
_TURNS_ON_TESTS = re.compile(r"(?!.*(DISABLE|SKIP|(^|_)NO_|FUZZ|CUDA|LONG|SLOW|SYSTEM))\w*TEST(S|ING)?", re.IGNORECASE)
_OPTION = re.compile(r"""(?im)^\s*(?:cmake_dependent_)?option\s*\(\s*(\w+)\s+"[^"]*"\s*([^\s)]*)""")
_HAS_TESTS = re.compile(r"(?im)^\s*(enable_testing|add_test|\w+_discover_tests|include\s*\(\s*CTest)\b")
# Those tools run CMake themselves, with what it needs to find their headers.
_DRIVERS = {"pyproject.toml": "scikit.build|cmake", "setup.py": "skbuild|cmake", "package.json": "cmake-js"}


def propose(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    if any(tree.has(parent, _LISTS) for parent in folder.parents) or _is_driven(tree, folder):
        return None
    free = [name for name in _BUILD_FOLDERS if not any(tree.below(folder / name))] or [".cmake-build"]
    build = next((name for name in free if tree.ignores(folder / name / "CMakeCache.txt")), free[0])
    setup = [shlex.join(["cmake", "-S", ".", "-B", build, *_test_options(tree, folder, ci)])]
    if not tree.ignores(folder / build / "CMakeCache.txt"):
        setup.append(f"echo '*' > {build}/.gitignore")  # or the agent's own builds would be part of its result
    # Building is a check, and not set-up, so that code which does not compile is the result's failure.
    compile_all = f'cmake --build {build} --parallel "$(nproc)"'
    scripts = (file for file in tree.below(folder) if file.name == _LISTS or file.suffix == ".cmake")
    if not any(_HAS_TESTS.search(tree.text(folder / file)) for file in scripts):
        tree.note(f"{folder / _LISTS} has no tests for ctest, so its check only compiles")
        return Project("cmake", folder, setup, [compile_all])
    tests = f"ctest --test-dir {build} --output-on-failure --no-tests=error --output-junit junit.xml"
    return Project("cmake", folder, setup, [f"{compile_all} && {tests}"], test_report=f"{build}/junit.xml")


def _is_driven(tree: Tree, folder: Folder) -> bool:
    files = ((place / name, mark) for place in (folder, *folder.parents) for name, mark in _DRIVERS.items())
    return any(re.search(mark, tree.text(file)) for file, mark in files)


def _test_options(tree: Tree, folder: Folder, ci: Ci) -> list[str]:
    """Many projects build no tests unless asked."""
    steps = [step for name in (".", *_BUILD_FOLDERS) for step in ci.steps(folder / name, "cmake")]
    words = " ".join(word for step in steps for word in step.command)
    in_ci = re.findall(r"(?i)-D ?(\w+)(?::BOOL)?=(?:ON|TRUE|YES|1)\b", words)
    declared = _OPTION.findall(tree.text(folder / _LISTS))
    off = [name for name, default in declared if default.upper() in ("", "OFF", "FALSE", "NO", "0")]
    names = list(filter(_TURNS_ON_TESTS.fullmatch, in_ci)) or list(filter(_TURNS_ON_TESTS.fullmatch, off))
    return [f"-D{name}=ON" for name in dict.fromkeys(names)]
