"""JavaScript projects: those of npm, pnpm, Yarn and Bun."""

import re
import shlex
from collections.abc import Callable, Iterator

from runner.features.init.ci import Ci, Step
from runner.features.init.node_packages import is_modern_yarn, named_manager, node_members
from runner.features.init.project import Project
from runner.features.init.tree import Folder, Tree, table

_LOCKS = {
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
    "bun": ("bun.lock", "bun.lockb"),
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
}
_CONFIGS = {"pnpm": ("pnpm-workspace.yaml",), "yarn": (".yarnrc.yml",), "bun": ("bunfig.toml",), "npm": ()}
_LAST_PNPM_FOR_LOCK = {"5": 7, "6": 8}
_INSTALL_OPTIONS = ("--ignore-scripts", "--legacy-peer-deps", "--ignore-engines")
_USUAL_SCRIPTS = ("lint", "typecheck", "type-check", "test")
_TESTS = re.compile(r"(?!.*(type|lint))(.*\b)?(tests?|unit|spec|cov|coverage|ci)(\b.*)?")
_OTHER_CHECKS = re.compile(r"build|compile|(.*\b)?(lint|types?|typecheck|typescript|tsc|check)(\b.*)?")
_NEEDS_MORE = re.compile(r"e2e|browser|playwright|cypress|integration|smoke|deno|bun\b|legacy")
_NO_CHECK = re.compile(r"fix|write|watch|update|upload|report|publish|release|deploy|bench|docs?\b")
_RUNNERS = ("vitest", "jest", "mocha", "ava")
# Git ignores that folder, so the agent's own runs of the check add nothing to the result.
_REPORT = "node_modules/.cache/junit.xml"


def is_for(manager: str) -> Callable[[Tree, Folder, Ci], bool]:
    return lambda tree, folder, ci: bool(tree.has(folder, "package.json")) and manager in _managers(tree, folder, ci)


def _managers(tree: Tree, folder: Folder, ci: Ci) -> list[str]:
    if named := named_manager(tree, folder).partition("@")[0]:
        if named not in _LOCKS:
            tree.note(f"{folder / 'package.json'} is for {named}, which init does not know: add its commands yourself")
        return [named]
    for files in (_LOCKS, _CONFIGS):
        if found := [manager for manager, names in files.items() if tree.has(folder, *names)]:
            return found
    return ["npm"] if ci.uses(folder, "npm") else [name for name in _LOCKS if ci.uses(folder, name)] or ["npm"]


def npm(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    package = _Package("npm", tree, folder, ci)
    install = "npm ci" if package.is_locked else "npm install --no-package-lock"
    return package.project(install, lambda script: [f"npm run {script} --workspaces --if-present"])


def pnpm(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    package = _Package("pnpm", tree, folder, ci)
    install = "pnpm install --frozen-lockfile" if package.is_locked else "pnpm install"
    lock = folder / "pnpm-lock.yaml"
    old = re.match(r"lockfileVersion: '?([56])\.", tree.text(lock))
    if old and not named_manager(tree, folder):
        version = _LAST_PNPM_FOR_LOCK[old[1]]
        tree.note(f"{lock} is for pnpm {version}: if yours is newer, install with `npx --yes pnpm@{version}`")
    return package.project(install, lambda script: [f"pnpm --recursive run {script}"])


def bun(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    package = _Package("bun", tree, folder, ci)
    install = "bun install --frozen-lockfile" if package.is_locked else "bun install --no-save"
    project = package.project(install, lambda script: [f"bun run --filter '*' {script}"])
    has_test_files = any(re.search(r"[._](test|spec)\.[cm]?[jt]sx?$", file.name) for file in tree.below(folder))
    if project and has_test_files and not any(re.search("test", check) for check in project.verify):
        project.verify.append("bun test")
    return project


def yarn(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    package = _Package("yarn", tree, folder, ci)
    if is_modern_yarn(tree, folder):
        install = "yarn install --immutable" if package.is_locked else "yarn install --no-immutable"
        return package.project(install, lambda script: [f"yarn workspaces foreach --all run {script}"])

    def in_members(script: str) -> list[str]:
        """`yarn workspaces run` fails on a member that lacks the script."""
        members = [member for member in node_members(tree, folder) if script in _scripts(tree, member)]
        return [shlex.join(["yarn", "--cwd", str(member.relative_to(folder)), "run", script]) for member in members]

    install = "yarn install --frozen-lockfile" if package.is_locked else "yarn install --no-lockfile"
    # Yarn 1 counts the unpacking of a large package against its 30 seconds, which a busy machine exceeds.
    return package.project(f"{install} --network-timeout 600000", in_members)


class _Package:
    def __init__(self, manager: str, tree: Tree, folder: Folder, ci: Ci) -> None:
        self._manager = manager
        self._tree = tree
        self._folder = folder
        self._ci = ci
        self._manifest = tree.json(folder / "package.json")
        self._scripts = _scripts(tree, folder)
        self.is_locked = bool(tree.has(folder, *_LOCKS[manager]))

    def project(self, install: str, in_members: Callable[[str], list[str]]) -> Project | None:
        tree = self._tree
        if not self.is_locked and any(self._folder in node_members(tree, parent) for parent in self._folder.parents):
            return None
        words = {word for step in self._ci.steps(self._folder, self._manager) for word in step.command}
        options = [option for option in _INSTALL_OPTIONS if option in words]
        project = Project(self._manager, self._folder, [" ".join([install, *options])])
        of_members = {name for member in node_members(tree, self._folder) for name in _scripts(tree, member)}
        names, runner = self._checks_in_ci(project)
        if not runner and not any(map(_TESTS.fullmatch, names)):
            names = [*names, "test"] if names and names != ["build"] else [*names, *_USUAL_SCRIPTS]
        for name in self._without_repeats(names):
            if name in self._scripts:
                self._add_script(project, name)
            elif name in of_members:
                project.verify += in_members(name)
        project.verify += [runner] if runner else []
        return project

    def _checks_in_ci(self, project: Project) -> tuple[list[str], str | None]:
        """The scripts that CI runs, and its call of a test runner if no script runs the tests."""
        names = []
        runners = []
        for step in self._ci.steps(self._folder):
            name = _script_called_by(step)
            if name in self._scripts and (_TESTS.fullmatch(name) or _OTHER_CHECKS.fullmatch(name)):
                if _NEEDS_MORE.search(name):
                    project.suggested.append(self._run(name))
                elif not _NO_CHECK.search(name):
                    names.append(name)
                    self._ci.note_services([step])
            elif (runner := name or step.command[0]) in _RUNNERS and runner not in self._scripts:
                runners.append(runner)
        if not runners or any(map(_TESTS.fullmatch, names)):
            return names, None
        prefix = {"npm": "npx --no", "pnpm": "pnpm exec", "yarn": "yarn run", "bun": "bun run"}[self._manager]
        command = f"{prefix} {'vitest run' if runners[0] == 'vitest' else runners[0]}"
        return names, command

    def _without_repeats(self, names: list[str]) -> list[str]:
        """A script that another one runs anyway is left out."""
        kept = list(dict.fromkeys(names))
        for name in kept.copy():
            if any(name in self._reached(other) for other in kept if other != name):
                kept.remove(name)
        return kept

    def _reached(self, name: str) -> set[str]:
        reached: set[str] = set()
        pending = [name]
        while pending:
            for called in set(self._called_by(pending.pop())) - reached:
                reached.add(called)
                pending.append(called)
        return reached

    def _called_by(self, name: str) -> Iterator[str]:
        has_hooks = self._manager != "yarn" or not is_modern_yarn(self._tree, self._folder)
        yield from (hook for hook in (f"pre{name}", f"post{name}") if has_hooks and hook in self._scripts)
        yield from re.findall(r"\b(?:npm|pnpm|yarn|bun)(?: run)? +([\w:.-]+) *(?:&&|$)", self._scripts.get(name, ""))

    def _add_script(self, project: Project, name: str) -> None:
        reporting = None if project.test_report or not _TESTS.fullmatch(name) else self._with_report(name)
        project.verify.append(reporting or self._run(name))
        if reporting:
            project.test_report = _REPORT

    def _run(self, name: str) -> str:
        is_short = name == "test" and self._manager != "bun"  # `bun test` is Bun's own runner
        return shlex.join([self._manager, *([] if is_short else ["run"]), name])

    def _with_report(self, name: str) -> str | None:
        """For a script that is one call of a runner, with no reporter of its own."""
        script = self._scripts[name]
        if re.search(r"[;&|<>]|--reporter|--outputFile", script):
            return None
        command = f"{self._run(name)} --" if self._manager == "npm" else shlex.join([self._manager, "run", name])
        if re.match(r"vitest\b", script):
            return f"{command} --reporter=default --reporter=junit --outputFile.junit={_REPORT}"
        if re.match(r"jest\b", script) and "jest-junit" in table(self._manifest, "devDependencies"):
            return f"JEST_JUNIT_OUTPUT_FILE={_REPORT} {command} --reporters=default --reporters=jest-junit"
        return None


def _script_called_by(step: Step) -> str:
    program, *arguments = step.command
    if program not in _LOCKS or any(re.match(r"--(filter|prefix|cwd|workspace)|-[CFwr]$", word) for word in arguments):
        return ""
    names = (word for word in arguments if not word.startswith("-") and word not in ("run", "run-script", "exec"))
    name = next(names, "")
    return "" if (name, program) == ("ci", "npm") and "run" not in arguments else name


def _scripts(tree: Tree, folder: Folder) -> dict[str, str]:
    scripts = table(tree.json(folder / "package.json"), "scripts")
    return {name: str(command) for name, command in scripts.items() if "no test specified" not in str(command)}
