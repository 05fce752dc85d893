"""Following a check through the scripts that it runs. They are read from the base, so a result has no say in it."""

import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile

from runner.proof import makefile, programs
from runner.proof.check_scripts import Script
from runner.proof.files import Files, joined
from runner.proof.reach import Reach
from runner.proof.shell import UNKNOWN, commands_in, expand, values_of

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_FOLDER_OPTIONS = ("-C", "--directory", "--prefix", "--dir", "--cwd")
_IN_ALL_PACKAGES = re.compile(r"-w|-ws|-r|-F|--workspaces?(=.*)?|--recursive|--filter(=.*)?|workspaces?|turbo|lerna")
_KNOWN = programs.TEST_RUNNERS | programs.LINTERS | programs.SHELLS | programs.INTERPRETERS | programs.PACKAGE_MANAGERS
_MAY_BE_WRAPPED = _KNOWN | {"make", "-m", *programs.TASK_FILES}
_NAME_A_PACKAGE = ("--with", "--from", "--extra", "--group")
_MOST_STEPS = 5000
_DEEPEST = 30


def reach_of(check: str, folder: str, base: Files) -> Reach:
    walk = _Walk(base)
    walk.shell(check, _Place((folder,)))
    return walk.reach


@dataclass(frozen=True)
class _Place:
    folders: tuple[str, ...]
    """The current one, and then others that a path may start from, since not every `cd` can be followed."""
    is_read: bool = False
    is_sourced: bool = False
    depth: int = 0
    script: Script | None = None
    """The one that is being read."""

    def moved_to(self, folder: str) -> "_Place":
        return replace(self, folders=tuple(dict.fromkeys((folder, *self.folders))))


class _Walk:
    def __init__(self, base: Files) -> None:
        self.reach = Reach()
        self._base = base
        self._steps = 0

    def shell(self, script: str, place: _Place) -> None:
        variables: dict[str, str] = {}
        place = replace(place, depth=place.depth + 1)
        for command in commands_in(script):
            words = [part for word in command.words for part in _expanded(word, variables)]
            self.reach.words.update(words)
            variables |= {found[1]: found[2] for found in map(_ASSIGNMENT.fullmatch, words) if found}
            match words:
                case ["cd" | "pushd", *_, folder]:
                    place = place.moved_to(self._path(folder, place))
                case ["for", name, "in", *items]:
                    variables[name] = " ".join(items)
                case _:
                    self._command(words, replace(place, is_read=place.is_read or command.is_read))

    def _command(self, words: Sequence[str], place: _Place) -> None:
        words = list(words)
        while words and _ASSIGNMENT.fullmatch(words[0]):
            words.pop(0)
        self._steps += 1
        if not words:
            return
        if self._steps > _MOST_STEPS or place.depth > _DEEPEST:
            self.reach.programs.add(programs.OTHER_CODE)
            return
        self.reach.folders.add(place.folders[0])
        program = programs.name_of(words[0])
        arguments = words[1:]
        if program in programs.WRAPPERS:
            self._command(self._unwrapped(arguments, place), place)
        elif program in programs.ENVIRONMENTS and arguments[:1] in (["run"], ["exec"]):
            self._in_environment(self._unwrapped(arguments[1:], place), place)
        elif self._is_own_program(words[0], place):
            self._scripts(words[0], arguments, place)
        elif program in programs.SHELLS:
            is_sourced = program in (".", "source")  # as a test of a shell library has to
            self._shell_program(arguments, replace(place, is_read=place.is_read or is_sourced, is_sourced=is_sourced))
        elif program in programs.INTERPRETERS:
            self._interpreter(program, arguments, place)
        else:
            self._tool(program, arguments, place)

    def _is_own_program(self, word: str, place: _Place) -> bool:
        is_installed = word.startswith("/") or re.search(r"(venv|env|node_modules)/\.?bin/", word)
        return "/" in word and (self._path(word, place) in self._base or not is_installed)

    def _unwrapped(self, words: Sequence[str], place: _Place) -> Sequence[str]:
        """Which of a wrapper's options take a value is unknown, so a known program counts before any other word."""
        while words and words[0] != "-m" and re.match(r"[-\d]", words[0]):
            candidates = (n for n in range(1, len(words)) if words[n - 1] not in _NAME_A_PACKAGE)
            words = words[next((n for n in candidates if self._starts_command(words, n, place)), 1) :]
        is_python = words and (words[0] == "-m" or words[0].endswith(".py"))
        return ["python", *words] if is_python else words

    def _starts_command(self, words: Sequence[str], position: int, place: _Place) -> bool:
        word = words[position]
        is_script = re.search(r"\.(py|sh|bash)$|/[^./]+$", word) and self._path(word, place) in self._base
        # After any other word, it is more likely what an unknown tool is given.
        follows_option = re.match(r"[-\d]", words[position - 1]) or words[position - 2].startswith("-")
        return bool(is_script and follows_option) or programs.name_of(word) in _MAY_BE_WRAPPED

    def _in_environment(self, words: Sequence[str], place: _Place) -> None:
        if words and words[0] in programs.READERS - programs.LINTERS:  # `pdm run test` names a script
            self.reach.programs.add(programs.OTHER_CODE)
        else:
            self._command(words, place)

    def _shell_program(self, arguments: Sequence[str], place: _Place) -> None:
        options = list(takewhile(lambda word: word.startswith("-") or word == "pipefail", arguments))
        operands = arguments[len(options) :]
        if "-n" in options:
            return
        if not operands:
            self.reach.programs.add(programs.OTHER_CODE)
        elif any(re.fullmatch(r"-[a-z]*c", word) for word in options):
            self.shell(operands[0], place)
        elif not operands[0].endswith("/activate"):
            self._scripts(operands[0], operands[1:], place)

    def _interpreter(self, program: str, arguments: Sequence[str], place: _Place) -> None:
        if program != "python" and "--test" in arguments:
            self._tool("node:test", arguments, place)
            return
        words = iter(arguments)
        for word in words:
            if program == "python" and word.startswith("-m"):
                self._module(word[2:] or next(words, ""), list(words), place)
                return
            if program == "node" and word == "--check":
                return
            if word in ("-c", "-e", "-p", "--eval", "-"):
                break
            if word in (*programs.config_options(program), "-W", "-X"):
                self.reach.configs.add(self._path(next(words, ""), place))
            elif not word.startswith("-"):
                self._scripts(word, list(words), place)
                break
        self.reach.programs.add(program)

    def _module(self, name: str, arguments: Sequence[str], place: _Place) -> None:
        stem = name.replace(".", "/")
        files = (self._path(f"{stem}{ending}", place) for ending in (".py", "/__main__.py"))
        if own := next((path for path in files if path in self._base), None):
            self._script(own, arguments, place)
            return
        if name in _KNOWN | programs.ENVIRONMENTS | programs.READERS or name in programs.TASK_FILES:
            self.reach.modules.add(name)
        self._command([name, *arguments], place)

    def _tool(self, program: str, arguments: Sequence[str], place: _Place) -> None:
        self.reach.programs.add(program)
        self.reach.commands.add(program)
        if program == "make":
            self._make(arguments, self._with_folder_option(arguments, place))
        elif program in programs.PACKAGE_MANAGERS:
            self._package_manager(program, arguments, self._with_folder_option(arguments, place))
        elif program == "ctest":
            for listing in self._base.named("CMakeLists.txt"):
                for test in re.findall(r"(?i)\badd_test\s*\(([^)]*)", self._base.text(listing)):
                    self._mentioned_in(test, place.moved_to(posixpath.dirname(listing) or "."))
        for name in programs.TASK_FILES.get(program, ()):
            self._mentioned_in(self._base.text(self._path(name, place)), place)
        if program in programs.TEST_RUNNERS | programs.LINTERS:
            for value in values_of(arguments, *programs.config_options(program)):
                module = f"{value.replace('.', '/')}.py"
                self.reach.configs.update(self._path(name, place) for name in (value, module, f"{value}.js"))
        if program in programs.TEST_RUNNERS and not any("doctest" in word for word in arguments):
            self._given_tests(program, arguments, place)

    def _given_tests(self, runner: str, arguments: Sequence[str], place: _Place) -> None:
        names = [word.partition("::")[0] for word in arguments if not word.startswith("-")]
        if runner in ("unittest", "nose2") or "--pyargs" in arguments:
            names += [f"{name.replace('.', '/')}.py" for name in names]
        self.reach.tests.update(self._path(name, place) for name in names)

    def _with_folder_option(self, arguments: Sequence[str], place: _Place) -> _Place:
        folder = next(iter(values_of(arguments, *_FOLDER_OPTIONS)), None)
        return place.moved_to(self._path(folder, place)) if folder else place

    def _make(self, arguments: Sequence[str], place: _Place) -> None:
        here = place.folders[0]
        named = [joined(here, name) for name in values_of(arguments, "-f", "--file")]
        paths = named or [joined(here, name) for name in makefile.NAMES]
        first = next((path for path in paths if path in self._base), paths[-1])
        self.reach.configs.update(paths[: paths.index(first)])  # make would take one of these in its place
        parts = self._with_included(first, place)
        values = set(values_of(arguments, *_FOLDER_OPTIONS, "-f", "--file", "-j"))
        goals = [word for word in arguments if not re.match(r"-|\w+=", word) and word not in values]
        whole = self._makefile_of(parts)
        rules = whole.rules_for(goals)
        wanted = {*goals, *whole.prerequisites_of(rules)}
        without_rule = wanted.difference(*(whole.made_by(rule, wanted) for rule in rules))
        has_recipe = any(rule.recipe.strip() for rule in rules)
        if not has_recipe or any(joined(here, name) not in self._base for name in without_rule):
            self.reach.programs.add(programs.OTHER_CODE)
        reached = {(part, goal) for part in parts for goal in (goals or [""])}
        reached |= {(part, target) for part in parts for rule in rules for target in rule.targets if "%" not in target}
        if reached <= self.reach.goals:
            return
        self.reach.goals |= reached
        for rule in rules:
            self.shell(whole.script_of(rule), place)

    def _with_included(self, first: str, place: _Place) -> list[str]:
        parts = [first]
        for _ in range(_DEEPEST):
            included = (path for name in self._makefile_of(parts).included for path in self._matches(name, place))
            more = [path for path in dict.fromkeys(included) if path not in parts]
            if not more:
                break
            parts += more
        return parts

    def _makefile_of(self, parts: Sequence[str]) -> makefile.Makefile:
        return makefile.Makefile("\n".join(map(self._base.text, parts)))

    def _package_manager(self, program: str, arguments: Sequence[str], place: _Place) -> None:
        folders = set(values_of(arguments, *_FOLDER_OPTIONS))
        names = [word for word in arguments if not word.startswith("-") and word not in ("run", "run-script", *folders)]
        if names[:1] in (["exec"], ["x"], ["dlx"]):
            self._command(self._unwrapped(arguments[arguments.index(names[0]) + 1 :], place), place)
            return
        manifests = [self._path("package.json", place)]
        patterns = ["test" if name == "t" else name for name in names]
        if any(map(_IN_ALL_PACKAGES.fullmatch, [program, *arguments])):
            manifests = self._base.named("package.json")
            self.reach.workspace_scripts.update(patterns)
        passed_on = arguments[arguments.index("--") + 1 :] if "--" in arguments else []
        found = [self._package_scripts(manifest, patterns, passed_on, place) for manifest in manifests]
        if names and not any(found):  # yarn and pnpm also run an installed program by its name
            self._command(arguments[arguments.index(names[0]) :], place)
            self.reach.programs.add("node")

    def _package_scripts(self, manifest: str, patterns: list[str], passed_on: Sequence[str], place: _Place) -> bool:
        scripts = _scripts_in(self._base.text(manifest))
        wanted = [name for name in scripts if any(fnmatchcase(name, pattern) for pattern in patterns)]
        for name in {*wanted, *patterns[:1]}:
            for step in (f"pre{name}", name, f"post{name}"):
                if (manifest, step) not in self.reach.package_scripts:
                    self.reach.package_scripts.add((manifest, step))
                    script = " ".join([scripts[step], *passed_on]) if step in scripts else ""
                    self.shell(script, place.moved_to(posixpath.dirname(manifest) or "."))
        return bool(wanted)

    def _scripts(self, word: str, operands: Sequence[str], place: _Place) -> None:
        for path in self._matches(word, place) or [word]:
            self._script(path, operands, place)

    def _script(self, path: str, operands: Sequence[str], place: _Place) -> None:
        *links, real = self._base.through_links(path)
        if real in self.reach.scripts:
            return
        script = Script(real, self._base.text(real))
        names = (script, replace(script, path=path))
        judges = any(name.judges(operands=operands, is_read=place.is_read) for name in names)
        if not (judges or (place.is_sourced and place.script and script.judges_for(place.script))):
            self.reach.programs.update((path, programs.OTHER_CODE))
            return
        self.reach.scripts.update([*links, real])
        if script.is_named_like_a_test:  # it tests the code, even if it only looks at files
            self.reach.programs.add(programs.OTHER_CODE)
        inside = _Place((*place.folders, script.folder), depth=place.depth, script=script)
        if script.is_shell and script.text:
            self.shell(script.text, inside)
            return
        self.reach.programs.update((path, programs.OTHER_CODE))
        self.reach.scripts.update(helper for helper in script.helpers() if helper in self._base)
        # What a test names is most likely what it tests.
        self._mentioned_in(script.text, replace(inside, is_read=script.is_named_like_a_test))

    def _mentioned_in(self, text: str, place: _Place) -> None:
        """For a language that is not read here: each known program and each check script that the text names."""
        words = set(re.findall(r"[\w./-]+", text))
        self.reach.words.update(words)
        self.reach.programs.update(words & (programs.TEST_RUNNERS | programs.LINTERS))
        for word in words:
            path = self._path(word.lstrip("/"), place)
            if path not in self._base or not path.endswith((".sh", ".bash", ".py", "js", ".cmake")):
                continue
            script = Script(path, text="")
            may_be_imported = place.is_read and not (script.is_tool or script.is_named_like_a_test)
            if script.is_shell or (script.is_named_like_a_check and not may_be_imported):
                self._script(path, [], replace(place, depth=place.depth + 1))

    def _path(self, word: str, place: _Place) -> str:
        name = word.rpartition(f"{UNKNOWN}/")[2].removeprefix("/workspace/")
        paths = [joined(folder, name) for folder in (*place.folders, ".")]
        return next((path for path in paths if path in self._base or path in self._base.folders), paths[0])

    def _matches(self, word: str, place: _Place) -> list[str]:
        path = self._path(word, place)
        return [name for name in self._base.entries if fnmatchcase(name, path)] if "*" in path else [path]


def _expanded(word: str, variables: dict[str, str]) -> list[str]:
    return expand(word, variables).split() if word.startswith("$") else [expand(word, variables)]


def _scripts_in(manifest: str) -> dict[str, str]:
    try:
        return {name: str(script) for name, script in json.loads(manifest.removeprefix("\ufeff"))["scripts"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}
