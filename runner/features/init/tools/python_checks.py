"""The checks of a Python project, as what follows `python -m`."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from runner.features.init.ci import Ci, Step
from runner.features.init.tools.python_needs import Needs, read_ini
from runner.features.init.tree import Folder, Tree, items, strings, table, texts
from runner.proof.shell import commands_in

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|tests\.py")
_LINTERS = ("ruff", "mypy", "flake8", "black", "isort", "pylint")
# pytest's options that choose or judge the tests. The rest mostly feed CI's own reports, and need plug-ins.
_PYTEST_FLAGS = re.compile(r"--doctest-[\w=.-]+|--strict[\w-]*|-W.+|--run-?\w+")
_PYTEST_OPTIONS = (
    *("-m", "-k", "-W", "-c", "--ignore", "--ignore-glob", "--deselect"),
    *("--ds", "--import-mode", "--pyargs", "--doctest-glob"),
)
_OTHER_PYTEST_OPTIONS = ("--cov", "--cov-config", "--cov-report", "--rootdir", "--basetemp", "--junitxml")


@dataclass
class Checks:
    modules: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """What they need, and the project does not declare."""


def find_checks(tree: Tree, folder: Folder, ci: Ci, needs: Needs, kinds: Sequence[str]) -> Checks:
    """This also chooses what ``needs`` installs, among the kinds of parts that the tool knows."""
    steps = [inner for step in ci.steps(folder) for inner in _expanded(step, tree, needs)]
    tests = ci.take_first_job([step for step in steps if _runs_tests(step)])
    commands = list(filter(None, (_test_command(step, tree) for step in tests)))
    commands = list(dict.fromkeys(commands)) or list(filter(None, [_usual_tests(tree, folder, needs)]))
    uses_pytest = any(command.startswith("pytest") for command in commands)
    job = [step for step in steps if tests and step.job == tests[0].job]
    needs.choose(kinds, job, "pytest" if uses_pytest else None)
    if tests:
        linters = [shlex.join(step.command) for step in steps if _lints(step) and needs.add_provider(step.command[0])]
    else:
        has_ruff = needs.has("ruff") or (needs.offers("ruff", "lint") and needs.add_provider("ruff"))
        linters = ["ruff check ."] if has_ruff else []
    missing = [*needs.loose, *(["pytest"] if uses_pytest and not needs.has("pytest") else [])]
    return Checks([*dict.fromkeys(linters), *commands], list(dict.fromkeys(missing)))


def _runs_tests(step: Step) -> bool:
    return step.command[0] in ("pytest", "py.test", "unittest")


def _lints(step: Step) -> bool:
    """Some of these rewrite the files, unless they are told only to check."""
    program, *arguments = step.command
    rewrites = program in ("black", "isort") or "format" in arguments[:1]
    # With `--diff` alone, black and isort pass whatever they find.
    only_checks = {"--check", "--check-only", *(["--diff"] if program == "ruff" else [])} & set(arguments)
    is_other_job = {"--fix", "--fix-only", "--version", "--exit-zero", "--install-types"} & set(arguments)
    return program in _LINTERS and step.is_literal and bool(only_checks or not rewrites) and not is_other_job


def _test_command(step: Step, tree: Tree) -> str | None:
    program, *arguments = step.command
    if program == "unittest":
        return shlex.join(step.command) if step.is_literal else None
    kept = ["pytest", "-q"]
    while arguments:
        word = arguments.pop(0)
        option, has_value, value = word.partition("=")
        if option in _PYTEST_OPTIONS or option in _OTHER_PYTEST_OPTIONS:
            if not has_value and arguments and not arguments[0].startswith("-"):  # `--cov` needs no value
                value = arguments.pop(0)
            if option in _PYTEST_OPTIONS and value and not re.search(r"[${]", value):
                kept += [option, value]
        elif _PYTEST_FLAGS.fullmatch(word) or _is_path(word, step.folder, tree):
            kept.append(word)
    return shlex.join(kept)


def _is_path(word: str, folder: Folder, tree: Tree) -> bool:
    return bool(re.match(r"[\w.]", word)) and any(True for _ in tree.below(folder / word))


def _expanded(step: Step, tree: Tree, needs: Needs) -> Iterator[Step]:
    """tox and PDM's scripts stand for the commands that they run. tox itself would install again in each check."""
    yield step
    script = table(needs.manifest, "tool", "pdm", "scripts").get(step.command[0])
    if step.command[0] == "tox":
        lines = list(_tox_lines(tree, step.folder, needs))
    else:
        lines = texts(table(script).get("cmd", script)) if step.words[0] == "pdm" else []
    yield from (replace(step, words=tuple(command.words)) for line in lines for command in commands_in(line))


def _tox_lines(tree: Tree, folder: Folder, needs: Needs) -> Iterator[str]:
    """What the default environment installs and runs, without the lines for only some environments."""
    ini = read_ini(tree, folder / "tox.ini").get("testenv", {})
    lines = {key: value.replace("\\\n", " ").split("\n") for key, value in ini.items()}
    base = table(needs.manifest, "tool", "tox", "env_run_base") | table(tree.toml(folder / "tox.toml"), "env_run_base")
    lines |= {key: list(strings(value)) for key, value in base.items()}
    if "commands" in base:
        lines["commands"] = [shlex.join(texts(command)) for command in items(base["commands"])]
    plain = {key: [line for line in value if not re.match(r"[\w{},!.-]+: ", line)] for key, value in lines.items()}
    deps = re.sub(r"(?m)^-r\s*(\{toxinidir\}/)?", "-r ", "\n".join(plain.get("deps", [])))
    options = (("--extra", "extras"), ("--group", "dependency_groups"))
    named = [word for option, key in options for name in plain.get(key, []) for word in (option, name)]
    yield shlex.join(["pip", "install", *deps.split(), *named])
    yield from (re.sub(r"\{posargs:?([^}]*)\}", r"\1", line) for line in plain.get("commands", []))


def _usual_tests(tree: Tree, folder: Folder, needs: Needs) -> str | None:
    files = [file for file in tree.below(folder) if _TEST_FILE.fullmatch(file.name)]
    own = [f for f in files if not any(tree.has(folder / up, "pyproject.toml", "setup.py") for up in f.parents[:-1])]
    if not (files := files if "workspace" in table(needs.manifest, "tool", "uv") else own):
        return None
    if needs.offers("django") and not needs.offers("pytest-django") and tree.has(folder, "manage.py"):
        return "manage test"
    # Discovery that finds nothing passes, so unittest is proposed only where it is sure to find every file.
    test_folders = {file.parent for file in files}
    sources = (tree.text(folder / file) if file.name.startswith("test") else "" for file in files)
    is_plain = all("TestCase" in source and "pytest" not in source for source in sources)
    if needs.offers("pytest") or "pytest" in table(needs.manifest, "tool") or len(test_folders) > 1 or not is_plain:
        return "pytest -q"
    place = test_folders.pop()
    # In a package, the tests may import one another by relative names.
    is_package = place.parts and all(tree.has(folder / up, "__init__.py") for up in (place, *place.parents[:-1]))
    return shlex.join(["unittest", "discover", "-s", str(place), *(["-t", "."] if is_package else [])])
