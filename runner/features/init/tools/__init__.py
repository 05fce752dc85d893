"""The tools that `init` knows, and the search for their projects. To add a tool, give it an entry in `TOOLS`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from runner.features.init import registries
from runner.features.init.ci import Ci
from runner.features.init.hosts import Hosts
from runner.features.init.inputs import Inputs, MayBuild
from runner.features.init.packages import LayoutUnknown
from runner.features.init.project import Project
from runner.features.init.tools import cargo, cmake, go, jvm, make, node, python
from runner.features.init.tree import Folder, Tree
from runner.proof import makefile
from runner.text import some_of


@dataclass(frozen=True)
class Tool:
    name: str
    language: str
    """A folder has one project for each language."""
    recognises: Callable[[Tree, Folder, Ci], object]
    """Whether the tool can build what the folder holds."""
    propose: Callable[[Tree, Folder, Ci], Project | None]
    """Nothing for a folder that is part of another project."""
    add_hosts: Callable[[Hosts, Project], None] | None = None
    add_inputs: Callable[[Inputs, Project], None] | None = None
    """Left out where set-up may build the project."""
    programs: tuple[str, ...] = ()
    """What CI calls it, if not by its name."""


def _has(*names: str) -> Callable[[Tree, Folder, Ci], object]:
    return lambda tree, folder, ci: tree.has(folder, *names)


# Of the tools that recognise a folder, the one that CI uses is taken, and otherwise the first.
TOOLS = {
    tool.name: tool
    for tool in (
        Tool("uv", "python", python.is_uv, python.uv, registries.python.uv, Inputs.uv),
        Tool("poetry", "python", python.is_poetry, python.poetry, registries.python.poetry, Inputs.poetry),
        Tool("pdm", "python", python.is_pdm, python.pdm, registries.python.pdm),
        Tool("pip", "python", python.is_pip, python.pip, registries.python.pip, Inputs.pip),
        Tool("pnpm", "node", node.is_for("pnpm"), node.pnpm, registries.node.npm),
        Tool("yarn", "node", node.is_for("yarn"), node.yarn, registries.node.yarn),
        Tool("bun", "node", node.is_for("bun"), node.bun, registries.node.bun),
        Tool("npm", "node", node.is_for("npm"), node.npm, registries.node.npm, Inputs.npm),
        Tool("cargo", "rust", _has("Cargo.toml"), cargo.propose, registries.cargo.add_hosts),
        Tool("go", "go", _has("go.mod"), go.propose, registries.go.add_hosts),
        Tool("maven", "jvm", _has("pom.xml"), jvm.maven, registries.jvm.maven, programs=jvm.MAVEN),
        Tool("gradle", "jvm", _has(*jvm.GRADLE_FILES), jvm.gradle, registries.jvm.gradle, programs=jvm.GRADLE),
        Tool("cmake", "c", _has("CMakeLists.txt"), cmake.propose, registries.cmake.add_hosts),
        Tool("make", "any", _has(*makefile.NAMES), make.propose),
    )
}  # fmt: skip

_OUTPUT_FOLDERS = {"python": ".venv", "node": "node_modules", "rust": "target"}
_OTHER_BUILD_FILES = re.compile(
    r"Gemfile|Rakefile|composer\.json|mix\.exs|rebar\.config|build\.(sbt|zig|xml|mill)|project\.clj|deps\.edn|Pipfile"
    r"|meson\.build|configure\.ac|SConstruct|MODULE\.bazel|WORKSPACE(\.bazel)?|Package\.swift|pubspec\.yaml|deno\.jsonc?"
    r"|stack\.yaml|dune-project|Makefile\.PL|Build\.PL|Project\.toml|environment\.ya?ml|pixi\.toml|conanfile\.(py|txt)"
    r"|vcpkg\.json|[Jj]ustfile|Taskfile\.ya?ml|noxfile\.py|.+\.(sln|slnx|csproj|fsproj|cabal|nimble|rockspec)"
)


def find_projects(tree: Tree) -> list[Project]:
    ci = Ci(tree)
    languages = dict.fromkeys(tool.language for tool in TOOLS.values())
    found = (_project(tree, folder, ci, language) for folder in tree.folders() for language in languages)
    projects = make.settle([project for project in found if project], ci)
    if not any(project.verify for project in projects):
        projects += filter(None, [python.without_manifest(tree, ci, projects)])
    for project in {project.folder: project for project in projects}.values():
        project.suggested += ci.own_scripts(project.folder)
    _note_other_build_files(tree)
    return projects


def find_inputs(tree: Tree, projects: list[Project]) -> list[str]:
    """For all the projects together, since there is one set-up."""
    inputs = Inputs(tree)
    try:
        for project in (project for project in projects if project.setup):
            if not (add := TOOLS[project.tool].add_inputs):
                return []
            add(inputs, project)
    except (MayBuild, LayoutUnknown):
        return []
    return inputs.patterns()


def find_hosts(tree: Tree, projects: list[Project], configured: frozenset[str]) -> Hosts:
    hosts = Hosts(tree, configured)
    for project in projects:
        if project.setup and (add := TOOLS[project.tool].add_hosts):
            add(hosts, project)
    return hosts


def _project(tree: Tree, folder: Folder, ci: Ci, language: str) -> Project | None:
    tools = [tool for tool in TOOLS.values() if tool.language == language and tool.recognises(tree, folder, ci)]
    # CI also uses pip and npm just to install another tool, which is one more reason for them to come last.
    in_ci = [tool for tool in tools if ci.uses(folder, *(tool.programs or [tool.name]))]
    return (in_ci or tools)[0].propose(tree, folder, ci) if tools else None


def note_unignored_folders(tree: Tree, projects: list[Project]) -> None:
    """Every run would search their thousands of files for changes, and save what the agent adds there."""
    for project in (project for project in projects if project.setup):
        name = _OUTPUT_FOLDERS.get(TOOLS[project.tool].language)
        if name and not tree.ignores(project.folder / name / "file"):
            tree.note(f"git does not ignore {project.folder / name}/: add it to .gitignore", personal=True)


def _note_other_build_files(tree: Tree) -> None:
    folders = set(tree.folders())
    outermost: list[Folder] = []
    for file in sorted(tree.files, key=lambda file: len(file.parts)):
        is_inner = any(file.name == outer.name and outer.parent in file.parents for outer in outermost)
        if file.parent in folders and _OTHER_BUILD_FILES.fullmatch(file.name) and not is_inner:
            outermost.append(file)
    if outermost:
        names = some_of([str(file) for file in outermost], 8)
        tree.note(f"init does not understand {names}: add any set-up and checks that belong there yourself")
