"""The commands that the project's own CI runs on Linux for each change, as far as their text shows them."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from runner.features.init.tree import ROOT, Folder, Tree, items, table, texts
from runner.proof import makefile
from runner.proof.programs import ENVIRONMENTS, name_of
from runner.proof.shell import UNKNOWN, commands_in

_EXPRESSION = re.compile(r"\$\{\{.*?\}\}|<< *[\w.-]+ *>>", re.DOTALL)
_WORKFLOW = re.compile(r"\.(github|forgejo|gitea)/workflows/[^/]*\.ya?ml")
_FOR_EACH_CHANGE = {"push", "pull_request", "merge_group", "workflow_call"}
_ELSEWHERE = re.compile(r"windows|macos", re.IGNORECASE)
_ONLY_ELSEWHERE = re.compile(r"(==|startsWith\([^,]*,) *.(windows|macos)|!= *.(linux|ubuntu)|failure\(", re.IGNORECASE)
_NOT_A_CHECK = re.compile(r"release|publish|deploy|\bdocs?\b|pages|bench|fuzz|downstream|nightly|codeql", re.IGNORECASE)
_WRAPPERS = frozenset({"env", "time", "timeout", "nice", "xvfb-run", "npx", "bunx"})
_TAKE_A_VALUE = frozenset({"--with", "--extra", "--group", "--only-group", "--python", "-p", "--package", "--source"})
_CHECK_SCRIPT = re.compile(r"[\w./-]*/[\w.-]*(test|check|lint)[\w.-]*")
_MAY_FAIL = re.compile(r"(?m)^.*\|\| *(true|:|exit 0) *$")
_MOST_STEPS = 2000


class Job(NamedTuple):
    file: Folder
    name: str
    services: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    job: Job
    folder: Folder
    words: tuple[str, ...]

    @cached_property
    def command(self) -> tuple[str, ...]:
        """Without variables and wrappers: `A=1 uv run python -m pytest -x` is `pytest -x`."""
        words = self.words
        while words:
            program = name_of(words[0])
            if re.match(r"\w+=", words[0]):
                words = words[1:]
            elif program in _WRAPPERS or (program == "python" and "-m" in words[1:4]):
                words = _after_options(words[1:])
            elif program in ENVIRONMENTS and words[1:2] == ("run",):
                words = _after_options(words[2:])
            else:
                return (program, *words[1:])
        return ("",)

    @property
    def is_literal(self) -> bool:
        """Whether it can be copied. A variable or a glob would be lost, and an address can hold a credential."""
        return not any(re.search(r"[$*{]|://", word) for word in self.command)


class Ci:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._steps: list[Step] = []
        for job, folder, script in _scripts(tree):
            self._read(job, folder, _EXPRESSION.sub(UNKNOWN, script))

    def steps(self, folder: Folder, *programs: str) -> list[Step]:
        """Those in this folder, or only the calls of these programs."""
        here = (step for step in self._steps if step.folder == folder)
        return [step for step in here if not programs or step.command[0] in programs]

    def uses(self, folder: Folder, *programs: str) -> bool:
        return any(step.command[0] in programs or step.words[0] in programs for step in self.steps(folder))

    def own_scripts(self, folder: Folder) -> list[str]:
        """Its calls of the project's own scripts for checks. What those need is not known."""
        steps = (step for step in self.steps(folder) if step.is_literal and _CHECK_SCRIPT.fullmatch(step.words[0]))
        return list(dict.fromkeys(shlex.join(step.words) for step in steps if self._tree.has(folder, step.words[0])))

    def take_first_job(self, tests: Sequence[Step]) -> list[Step]:
        """Other jobs mostly repeat it with other versions or options."""
        taken = [step for step in tests if step.job == tests[0].job]
        self.note_services(taken)
        return taken

    def note_services(self, tests: Sequence[Step]) -> None:
        for job in (step.job for step in tests if step.job.services):
            self._tree.note(f"{job.file} runs the tests beside {', '.join(job.services)}: add each under [[services]]")

    def _read(self, job: Job, folder: Folder, script: str, *, follows_make: bool = True) -> None:
        for command in commands_in(_MAY_FAIL.sub("", script.replace("\\\n", " "))):
            step = Step(job, folder, tuple(command.words))
            if len(self._steps) > _MOST_STEPS:
                return
            if step.words[0] in ("cd", "pushd"):
                folder = _joined(folder, step.words[-1])
                continue
            self._steps.append(step)
            if step.command[0] == "make" and follows_make and "-C" not in step.command:
                self._read(job, folder, self._recipes(step), follows_make=False)

    def _recipes(self, step: Step) -> str:
        names = self._tree.has(step.folder, *makefile.NAMES)
        rules = makefile.Makefile(self._tree.text(step.folder / names[0]) if names else "")
        goals = [word for word in step.command[1:] if not re.match(r"[-\d]|\w+=", word)]
        recipes = [rules.script_of(rule) for rule in reversed(rules.rules_for(goals))]
        # Each line has a shell of its own, so a `cd` holds for that line alone.
        return "\n".join(line for recipe in recipes for line in recipe.split("\n") if not re.search(r"\bcd\b", line))


def _after_options(words: tuple[str, ...]) -> tuple[str, ...]:
    while words and re.match(r"[-\d]", words[0]):
        words = words[2:] if words[0] in _TAKE_A_VALUE else words[1:]
    return words


def _joined(folder: Folder, name: object) -> Folder:
    path = re.sub(r"^\$\{\{ *github.workspace *\}\}/?", "", name) if isinstance(name, str) else "."
    return Folder(posixpath.normpath(folder / path))


def _scripts(tree: Tree) -> Iterator[tuple[Job, Folder, str]]:
    workflows = [file for file in tree.files if _WORKFLOW.fullmatch(str(file))]
    for file in sorted(workflows, key=lambda file: not re.search(r"^(ci|main)\b|test", file.name, re.IGNORECASE)):
        yield from _github(file, tree.yaml(file))
    for name, read in ((".gitlab-ci.yml", _gitlab), (".circleci/config.yml", _circle), (".travis.yml", _travis)):
        if tree.has(ROOT, name):
            yield from read(Folder(name), tree.yaml(Folder(name)))


def _github(file: Folder, workflow: dict[str, Any]) -> Iterator[tuple[Job, Folder, str]]:
    events = workflow.get("on")
    if _is_no_check(file.stem) or not _FOR_EACH_CHANGE & {*table(events), *texts(events)}:
        return
    for name, entry in table(workflow, "jobs").items():
        body = table(entry)
        is_elsewhere = _ELSEWHERE.search(" ".join(texts(body.get("runs-on"))))
        if is_elsewhere or _is_no_check(name) or body.get("continue-on-error") == "true":
            continue
        job = Job(file, name, tuple(table(body, "services")))
        defaults = table(workflow, "defaults", "run") | table(body, "defaults", "run")
        for step in map(table, items(body.get("steps"))):
            if step.get("continue-on-error") != "true" and not _ONLY_ELSEWHERE.search("".join(texts(step.get("if")))):
                folder = _joined(ROOT, (defaults | step).get("working-directory"))
                yield job, folder, "".join(texts(step.get("run")))


def _gitlab(file: Folder, config: dict[str, Any]) -> Iterator[tuple[Job, Folder, str]]:
    defaults = config | table(config, "default")
    for name, entry in config.items():
        body = defaults | table(entry)
        is_optional = body.get("when") == "manual" or body.get("allow_failure") == "true"
        if "script" in table(entry) and not is_optional and not _is_no_check(name):
            images = (texts(table(service).get("name", service)) for service in items(body.get("services")))
            job = Job(file, name, tuple(image.rpartition("/")[2] for names in images for image in names))
            yield job, ROOT, "\n".join([*texts(body.get("before_script")), *texts(body["script"])])


def _circle(file: Folder, config: dict[str, Any]) -> Iterator[tuple[Job, Folder, str]]:
    for name, body in table(config, "jobs").items():
        if not _is_no_check(name) and "macos" not in table(body):
            for run in (table(step).get("run") for step in items(table(body).get("steps"))):
                folder = _joined(ROOT, table(run).get("working_directory"))
                yield Job(file, name), folder, "".join(texts(table(run).get("command", run)))


def _travis(file: Folder, config: dict[str, Any]) -> Iterator[tuple[Job, Folder, str]]:
    lines = [line for key in ("install", "before_script", "script") for line in texts(config.get(key))]
    yield Job(file, "script", tuple(texts(config.get("services")))), ROOT, "\n".join(lines)


def _is_no_check(name: str) -> bool:
    return bool(_NOT_A_CHECK.search(name)) and not re.search(r"test|\bci\b", name, re.IGNORECASE)
