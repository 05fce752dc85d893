"""Python projects: those of uv, Poetry, PDM and pip. Each gets a `.venv` in its folder."""

import re
import shlex
from collections.abc import Sequence

from runner.features.init.ci import Ci
from runner.features.init.project import Project
from runner.features.init.tools.python_checks import Checks, find_checks
from runner.features.init.tools.python_needs import Needs, Part, manifest_in
from runner.features.init.tree import ROOT, Folder, Tree, table
from runner.features.init.workspaces import is_uv_member

_PYTHON = ".venv/bin/python"
_VENV = "python3 -m venv .venv"
# A sandbox shows the user's active environment read-only, and Poetry and PDM would install into it.
_OWN_VENV = "env -u VIRTUAL_ENV -u CONDA_PREFIX"
_REQUIREMENTS = (
    *("requirements.txt", "requirements-dev.txt", "requirements-test.txt", "requirements_dev.txt"),
    *("dev-requirements.txt", "test-requirements.txt"),
    *("requirements/base.txt", "requirements/dev.txt", "requirements/test.txt", "requirements/tests.txt"),
)
_CALLS_SETUP = re.compile(r"(?ms)^\s*(from|import)\s+(setuptools|distutils|skbuild)\b.*\bsetup\s*\(")


def is_uv(tree: Tree, folder: Folder, ci: Ci) -> bool:
    manifest = manifest_in(tree, folder)
    is_configured = "uv" in table(manifest, "tool") or tree.has(folder, "uv.toml")
    in_ci = "project" in manifest and {("uv", "sync"), ("uv", "run")} & {step.words[:2] for step in ci.steps(folder)}
    is_unlocked = manifest and not tree.has(folder, "poetry.lock", "pdm.lock")
    return bool(tree.has(folder, "uv.lock") or (is_unlocked and (is_configured or in_ci)))


def is_poetry(tree: Tree, folder: Folder, ci: Ci) -> bool:
    manifest = manifest_in(tree, folder)
    return bool(manifest and (tree.has(folder, "poetry.lock") or "poetry" in table(manifest, "tool")))


def is_pdm(tree: Tree, folder: Folder, ci: Ci) -> bool:
    """The other keys of `[tool.pdm]` are for its build back end, which any installer can use."""
    manifest = manifest_in(tree, folder)
    is_configured = table(manifest, "tool", "pdm").keys() - {"build", "version"}
    return bool(manifest and (tree.has(folder, "pdm.lock") or is_configured))


def is_pip(tree: Tree, folder: Folder, ci: Ci) -> bool:
    if tree.has(folder, "uv.lock", "poetry.lock", "pdm.lock") or "poetry" in table(manifest_in(tree, folder), "tool"):
        # pip reads neither those lock files nor Poetry's groups.
        return any("-r" in step.command for step in ci.steps(folder, "pip"))
    return _is_package(tree, folder) or bool(tree.has(folder, *_REQUIREMENTS))


def uv(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    is_locked = tree.has(folder, "uv.lock")
    if not is_locked and is_uv_member(tree, folder):
        return None
    needs = Needs(tree, folder)
    checks = find_checks(tree, folder, ci, needs, ("extra", "group"))
    config = table(needs.manifest, "tool", "uv")
    options = ["--all-packages"] if "workspace" in config else []
    options += _each("--extra", needs.names("extra"))
    groups = needs.names("group")
    if "default-groups" in config or ("dev" in needs.offered("group") and "dev" not in groups):
        options += ["--no-default-groups", *_each("--group", groups)]
    else:
        options += _each("--group", [name for name in groups if name != "dev"])
    more = [shlex.join(["uv", "pip", "install", "--python", ".venv", *checks.missing])] if checks.missing else []
    sync = shlex.join(["uv", "sync", *(["--locked"] if is_locked else []), *options])
    project = Project("uv", folder, [sync, *more], _verify("uv run --no-sync python", checks))
    if is_locked:
        export = shlex.join(["uv", "export", "--frozen", "--quiet", *options, "-o", ".venv/requirements.txt"])
        install = "uv pip install --python .venv --no-deps -r .venv/requirements.txt"
        project.setup_for_any_index = ["uv venv --allow-existing", export, install, *more]
    return project


def poetry(tree: Tree, folder: Folder, ci: Ci) -> Project:
    needs = Needs(tree, folder)
    checks = find_checks(tree, folder, ci, needs, ("extra", "group"))
    options = ["--only", ",".join(["main", *needs.names("group")]), *_each("--extras", needs.names("extra"))]
    options += ["--no-root"] if any("--no-root" in step.words for step in ci.steps(folder, "poetry")) else []
    install = f"{_OWN_VENV} POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction {shlex.join(options)}"
    more = [shlex.join([_PYTHON, "-m", "pip", "install", *checks.missing])] if checks.missing else []
    return Project("poetry", folder, [install, *more], _verify(_PYTHON, checks))


def pdm(tree: Tree, folder: Folder, ci: Ci) -> Project:
    needs = Needs(tree, folder)
    checks = find_checks(tree, folder, ci, needs, ("extra", "group"))
    unwanted = [name for name in needs.offered("group") if name not in needs.names("group")]
    options = [*_each("--group", needs.names("extra") + needs.names("group")), *_each("--without", unwanted)]
    install = f"{_OWN_VENV} PDM_CHECK_UPDATE=false {shlex.join(['pdm', 'install', '--frozen-lockfile', *options])}"
    more = [f"{_PYTHON} -m ensurepip", shlex.join([_PYTHON, "-m", "pip", "install", *checks.missing])]
    return Project("pdm", folder, [install, *(more if checks.missing else [])], _verify(_PYTHON, checks))


def pip(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    if is_uv_member(tree, folder):
        return None
    needs = Needs(tree, folder)
    is_package = _is_package(tree, folder)
    checks = find_checks(tree, folder, ci, needs, ("file", "group", *(["extra"] if is_package else [])))
    files = needs.names("file")
    wanted = [["-r", name] for name in files]
    if is_package:
        wanted.append(["-e", f".[{','.join(extras)}]" if (extras := needs.names("extra")) else "."])
    # By their contents, since only a recent pip has --group. A URL can hold a credential.
    listed = (line for name in needs.names("group") for line in needs.requirements(Part("group", name)))
    wanted.append(list(dict.fromkeys([*(line for line in listed if "://" not in line), *checks.missing])))
    # With hashes in a file, pip wants them for all that the same command installs.
    has_hashes = any("--hash" in line for name in files for line in needs.requirements(Part("file", name)))
    commands = wanted if has_hashes else [[word for words in wanted for word in words]]
    setup = [_VENV, *(shlex.join([".venv/bin/pip", "install", *words]) for words in commands if words)]
    return Project("pip", folder, setup, _verify(_PYTHON, checks), sources=files, is_package=is_package)


def without_manifest(tree: Tree, ci: Ci, others: Sequence[Project]) -> Project | None:
    """Scripts and their tests, with nothing to install but perhaps pytest."""
    if any(other.folder == ROOT and other.tool in ("uv", "poetry", "pdm", "pip") for other in others):
        return None
    checks = find_checks(tree, ROOT, ci, Needs(tree, ROOT), ())
    if checks.missing:
        setup = [_VENV, shlex.join([".venv/bin/pip", "install", *checks.missing])]
        return Project("pip", ROOT, setup, _verify(_PYTHON, checks))
    # Such a project seldom has a .gitignore for `__pycache__`.
    return Project("python", ROOT, verify=_verify("python3 -B", checks)) if checks.modules else None


def _is_package(tree: Tree, folder: Folder) -> bool:
    if manifest_in(tree, folder).keys() & {"project", "build-system"}:
        return True
    is_module = folder != ROOT and tree.has(folder, "__init__.py")
    return bool(tree.has(folder, "setup.py") and not is_module and _CALLS_SETUP.search(tree.text(folder / "setup.py")))


def _each(option: str, values: Sequence[str]) -> list[str]:
    return [word for value in dict.fromkeys(values) for word in (option, value)]


def _verify(python: str, checks: Checks) -> list[str]:
    return [f"{python} -m {module}" for module in checks.modules]
