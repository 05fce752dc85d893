"""Recognising the projects in a tree, with the commands that set each up and check it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pathspec import GitIgnoreSpec

from runner.features.init.tree import ROOT, Folder, Tree, strings, table

Tool = Literal["uv", "pip", "npm", "pnpm", "cargo", "go", "make"]

_REQUIREMENTS = (
    *("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "requirements_dev.txt"),
    *("dev-requirements.txt", "test-requirements.txt"),
    *("requirements/base.txt", "requirements/dev.txt", "requirements/test.txt"),
)
_FOR_DEVELOPERS = ("dev", "test", "tests", "testing", "lint")
_SCRIPTS = ("lint", "typecheck", "type-check", "test")
# Git ignores that folder, so the agent's own runs of the check add nothing to the result.
_REPORT = "node_modules/.cache/junit.xml"
_OTHER_MANAGERS = {"yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}


@dataclass
class Project:
    tool: Tool
    folder: Folder
    setup: list[str] = field(default_factory=list)
    verify: list[str] = field(default_factory=list)
    suggested: list[str] = field(default_factory=list)
    """Checks that may repeat the others, or need more set-up. They are written as comments."""
    sources: list[str] = field(default_factory=list)
    """Its requirements files."""
    is_package: bool = False
    """Whether pip installs the folder itself."""
    test_report: str | None = None
    """The JUnit report that its checks write, from its folder."""

    def at_root(self, command: str) -> str:
        """The command as `runner.toml` needs it, whose commands run at the root."""
        name = str(self.folder) if str(self.folder)[0].isalnum() else f"./{self.folder}"
        return command if self.folder == ROOT else f"cd {shlex.quote(name)} && {command}"


def find_projects(tree: Tree) -> list[Project]:
    projects = [
        project
        for folder in tree.folders()
        for recognise in (_python, _node, _cargo, _go)
        if (project := recognise(tree, folder))
    ]
    for folder in tree.folders():
        if project := _make(tree, folder, projects):
            projects.append(project)
    return projects


def _python(tree: Tree, folder: Folder) -> Project | None:
    manifest = tree.toml(folder / "pyproject.toml") if tree.has(folder, "pyproject.toml") else {}
    requirements = tree.has(folder, *_REQUIREMENTS)
    builds = tree.has(folder, "setup.py") and re.search("setuptools|distutils", tree.text(folder / "setup.py"))
    is_package = bool(builds or manifest.keys() & {"project", "build-system"})
    uv = table(manifest, "tool", "uv")
    locked = tree.has(folder, "uv.lock")
    if not (is_package or requirements or uv or locked):
        return None
    if not locked and _is_member(tree, folder, "pyproject.toml", "tool", "uv", "workspace"):
        return None
    optional = table(manifest, "project", "optional-dependencies")
    groups = table(manifest, "dependency-groups")
    extras = [name for name in _FOR_DEVELOPERS if name in optional]
    used_groups = [name for name in _FOR_DEVELOPERS if name in groups]
    declared = [
        *strings([table(manifest, "project").get("dependencies"), uv.get("dev-dependencies")]),
        *strings([[optional[name] for name in extras], [groups[name] for name in used_groups]]),
        *(line for name in requirements for line in tree.text(folder / name).split("\n")),
    ]
    needs = {match[0].lower() for line in declared if (match := re.match(r"[\w.-]+", line.strip()))}
    tests = _python_tests(tree, folder, needs, configured="pytest" in table(manifest, "tool"))
    lacks_pytest = tests == "pytest -q" and "pytest" not in needs
    checks = [*(["ruff check ."] if "ruff" in needs else []), *([tests] if tests else [])]

    if locked or (manifest and ("uv" in table(manifest, "tool") or tree.has(folder, "uv.toml"))):
        sync = ["uv sync", *(["--locked"] if locked else []), *(["--all-packages"] if "workspace" in uv else [])]
        sync += [f"--extra {name}" for name in extras] + [f"--group {name}" for name in used_groups if name != "dev"]
        setup = [" ".join(sync), *(["uv pip install pytest"] if lacks_pytest else [])]
        return Project("uv", folder, setup, [f"uv run --no-sync python -m {check}" for check in checks])
    wanted = [word for name in requirements for word in ("-r", name)]
    if is_package:
        wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
    # By their contents, since only a recent pip has --group.
    wanted += [entry for name in used_groups for entry in _group(groups, name)] + (["pytest"] if lacks_pytest else [])
    setup = ["python3 -m venv .venv", shlex.join([".venv/bin/pip", "install", *wanted])]
    verify = [f".venv/bin/python -m {check}" for check in checks]
    return Project("pip", folder, setup, verify, sources=requirements, is_package=is_package)


def _group(groups: dict[str, object], name: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    entries = groups.get(name)
    for entry in entries if isinstance(entries, list) and name not in above else ():
        if not isinstance(entry, str):
            yield from _group(groups, str(table(entry).get("include-group")), (*above, name))
        elif "://" not in entry:  # a URL can hold a credential
            yield entry


def _python_tests(tree: Tree, folder: Folder, needs: set[str], *, configured: bool) -> str | None:
    files = [file for file in tree.below(folder) if re.fullmatch(r"test_.*\.py|.*_test\.py|tests\.py", file.name)]
    own = [f for f in files if not any(tree.has(folder / up, "pyproject.toml", "setup.py") for up in f.parents[:-1])]
    is_workspace = "workspace" in table(tree.toml(folder / "pyproject.toml"), "tool", "uv")
    if not (files := files if is_workspace else own):
        return None
    if "django" in needs and "pytest-django" not in needs and tree.has(folder, "manage.py"):
        return "manage test"
    # Discovery that finds nothing passes, so unittest is proposed only where it is sure to find every file.
    test_folders = {file.parent for file in files}
    is_plain = all(file.name.startswith("test") and "TestCase" in tree.text(folder / file) for file in files)
    if "pytest" in needs or configured or len(test_folders) > 1 or not is_plain:
        return "pytest -q"
    return shlex.join(["unittest", "discover", "-s", str(test_folders.pop())])


def _node(tree: Tree, folder: Folder) -> Project | None:
    if not tree.has(folder, "package.json"):
        return None
    manifest = tree.json(folder / "package.json")
    locks = tree.has(folder, "pnpm-lock.yaml", "package-lock.json", "npm-shrinkwrap.json", *_OTHER_MANAGERS)
    if not locks and any(folder in node_members(tree, parent) for parent in folder.parents):
        return None
    is_pnpm = "pnpm-lock.yaml" in locks or tree.has(folder, "pnpm-workspace.yaml")
    by_lock = "pnpm" if is_pnpm else _OTHER_MANAGERS.get(locks[0], "npm") if locks else "npm"
    manager = str(manifest.get("packageManager") or by_lock).partition("@")[0]
    if manager not in ("npm", "pnpm"):
        tree.note(f"{folder / 'package.json'} is for {manager}, which init does not know: add its commands yourself")
        return None
    if manager == "pnpm":
        install = "pnpm install --frozen-lockfile" if "pnpm-lock.yaml" in locks else "pnpm install"
        project = Project("pnpm", folder, [install])
        everywhere = "pnpm --recursive run {}"
    else:
        has_lock = {"package-lock.json", "npm-shrinkwrap.json"} & set(locks)
        project = Project("npm", folder, ["npm ci" if has_lock else "npm install --no-package-lock"])
        everywhere = "npm run {} --workspaces --if-present"
    in_members = {name for member in node_members(tree, folder) for name in _scripts(tree, member)}
    for name in _SCRIPTS:
        if name == "test" and (reporting := _test_with_report(manifest, manager)):
            project.verify.append(reporting)
            project.test_report = _REPORT
        elif name in _scripts(tree, folder):
            project.verify.append(f"{manager} test" if name == "test" else f"{manager} run {name}")
        elif name in in_members:
            project.verify.append(everywhere.format(name))
    return project


def _test_with_report(manifest: dict[str, object], manager: str) -> str | None:
    """For a script that is one call of a runner, with no reporter of its own."""
    script = str(table(manifest, "scripts").get("test"))
    if re.search(r"[;&|<>]|--reporter|--outputFile", script):
        return None
    command = "npm test --" if manager == "npm" else "pnpm run test"
    if re.match(r"vitest\b", script):
        return f"{command} --reporter=default --reporter=junit --outputFile.junit={_REPORT}"
    if re.match(r"jest\b", script) and "jest-junit" in table(manifest, "devDependencies"):
        return f"JEST_JUNIT_OUTPUT_FILE={_REPORT} {command} --reporters=default --reporters=jest-junit"
    return None


def _scripts(tree: Tree, folder: Folder) -> set[str]:
    scripts = table(tree.json(folder / "package.json"), "scripts")
    return {name for name, command in scripts.items() if "no test specified" not in str(command)}


def node_members(tree: Tree, folder: Folder) -> list[Folder]:
    if not tree.has(folder, "package.json"):
        return []
    declared = tree.json(folder / "package.json").get("workspaces")
    patterns = list(strings(table(declared).get("packages", declared)))
    # One list of patterns, in either of YAML's two styles, is not worth a YAML parser.
    workspace = re.sub(r"(?m)(^|\s)#.*", "", tree.text(folder / "pnpm-workspace.yaml"))
    if listing := re.search(r"(?m)^packages:(.*(?:\n(?:[\s\]-].*)?$)*)", workspace):
        patterns += [word for word in re.findall(r"""[^\s,'"\[\]]+""", listing[1]) if word != "-"]
    if not patterns:
        return []
    manifests = [file for file in tree.below(folder) if file.name == "package.json" and file.parent != ROOT]
    return [folder / file.parent for file in manifests if _matches(patterns, file)]


def _matches(patterns: list[str], manifest: Folder) -> bool:
    """Whether a workspace's patterns for folders take in the folder of this file."""
    lines = []
    for pattern in patterns:
        negation = "!" if pattern.startswith("!") else ""
        lines.append(f"{negation}/{Folder(pattern.removeprefix('!'), manifest.name)}")
    try:
        return GitIgnoreSpec.from_lines(lines).match_file(str(manifest))
    except (ValueError, re.error):
        return False


def _is_member(tree: Tree, folder: Folder, manifest: str, *keys: str) -> bool:
    for parent in folder.parents:
        workspace = table(tree.toml(parent / manifest), *keys)
        patterns = [*strings(workspace.get("members")), *(f"!{name}" for name in strings(workspace.get("exclude")))]
        if _matches(patterns, folder.relative_to(parent) / manifest):
            return True
    return False


def _cargo(tree: Tree, folder: Folder) -> Project | None:
    if not tree.has(folder, "Cargo.toml"):
        return None
    locked = " --locked" if tree.has(folder, "Cargo.lock") else ""
    # Cargo also makes members of path dependencies, which no list names. A member has no lock file of its own.
    above = [tree.toml(parent / "Cargo.toml") for parent in folder.parents]
    is_own = locked or "workspace" in tree.toml(folder / "Cargo.toml")
    if not is_own and any("workspace" in manifest for manifest in above):
        return None
    return Project("cargo", folder, [f"cargo fetch{locked}"], [f"cargo test --workspace --offline{locked}"])


def _go(tree: Tree, folder: Folder) -> Project | None:
    if not tree.has(folder, "go.mod"):
        return None
    setup = [] if tree.has(folder, "vendor/modules.txt") else ["go mod download"]
    return Project("go", folder, setup, ["go vet ./...", "go test ./..."])


def _make(tree: Tree, folder: Folder, others: list[Project]) -> Project | None:
    """The file is only read. Even `make --dry-run` would run parts of it."""
    if not (names := tree.has(folder, "GNUmakefile", "makefile", "Makefile")):
        return None
    rules = re.findall(r"(?m)^([\w./ -]+)::?(?![:=])(?![^\n;]*=)", tree.text(folder / names[0]))
    targets = {target for rule in rules for target in rule.split()}
    tests = next((target for target in ("test", "tests", "check") if target in targets), None)
    checks = [f"make {target}" for target in ("lint", tests) if target in targets]
    if not checks or any(other.tool == "make" and other.folder in folder.parents for other in others):
        return None
    inside = [other for other in others if other.folder.is_relative_to(folder)]
    if any(other.verify for other in inside):
        return Project("make", folder, suggested=checks)
    prepare = [] if inside else [f"make {target}" for target in ("setup", "deps", "bootstrap") if target in targets]
    return Project("make", folder, prepare[:1], checks)
