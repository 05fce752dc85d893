import json

import pytest

from runner.features.init.tools import find_inputs, find_projects
from runner.features.init.tree import Tree
from runner.workspace.setup_cache.setup_inputs import CommitFiles, unmatched

PROJECT = '[project]\nname = "app"\n'
DYNAMIC = PROJECT + 'dynamic = ["version"]\n'
SOURCE = {"src/app/__init__.py": '__version__ = "1.0"\n'}


def built_by(backend, *more):
    package, *_ = backend.split(".")
    requires = json.dumps([{"poetry": "poetry-core", "pdm": "pdm-backend"}.get(package, package), *more])
    return f'[build-system]\nbuild-backend = "{backend}"\nrequires = {requires}\n'


def python(manifest, **files):
    return {"pyproject.toml": manifest, **SOURCE, **files}


def node(lock=None, **fields):
    return {"package.json": json.dumps({"name": "app", **fields}), "package-lock.json": json.dumps(lock or {})}


def inputs_of(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    tree = Tree(folder, None)
    projects = find_projects(tree)
    assert any(project.setup for project in projects)
    return find_inputs(tree, projects)


HATCH = built_by("hatchling.build")
BY_ATTRIBUTE = DYNAMIC + '[tool.setuptools.dynamic]\nversion = {attr = "app.__version__"}'
UV_LOCK = '[[package]]\nsource = {editable = "."}\n[[package]]\nsource = {registry = "https://example.com/simple"}\n'
WITH_VERSION = ["/pyproject.toml", "/src/app/__init__.py"]
PLAIN = {
    "editable": (
        python(PROJECT + 'readme = "READ[ME]"', **{"READ[ME]": ""}),
        ["/pyproject.toml", r"/READ\[ME\]", "/src/app/__init__.py"],
    ),
    "requirements": (
        {"requirements.txt": "-r deps/base.txt  # shared\nsix==1 \\\n --hash=sha256:ab\n", "deps/base.txt": "idna"},
        ["/requirements.txt", "/deps/base.txt"],
    ),
    "uv": (python(PROJECT + HATCH, **{"uv.lock": UV_LOCK}), ["/pyproject.toml", "/uv.lock", "/src/app/__init__.py"]),
    "hatch-version": (python(DYNAMIC + HATCH + '[tool.hatch.version]\npath = "src/app/__init__.py"'), WITH_VERSION),
    "flit-version": (python(DYNAMIC + built_by("flit_core.buildapi")), WITH_VERSION),
    "setuptools-version": (python(BY_ATTRIBUTE), WITH_VERSION),
    "poetry": (
        {"pyproject.toml": "[tool.poetry]\npackage-mode = false", "poetry.lock": ""},
        ["/pyproject.toml", "/poetry.lock"],
    ),
    "npm": (
        node(scripts={"test": "x"}, dependencies={"a": "~1.0", "b": "^2"}),
        ["/package.json", "/package-lock.json"],
    ),
    "workspaces": (
        node({"packages": {"node_modules/a": {"resolved": "a", "link": True}}}, workspaces=["a"])
        | {"a/package.json": '{"name": "a"}'},
        ["/package.json", "/a/package.json", "/package-lock.json"],
    ),
}
BUILDING = {
    "setup.py": python(PROJECT, **{"setup.py": "import setuptools"}),
    "maturin": python(PROJECT + built_by("maturin")),
    "version-from-git": python(PROJECT + built_by("setuptools.build_meta", "setuptools-scm")),
    "computed-version": python(BY_ATTRIBUTE) | {"src/app/__init__.py": "__version__ = find()"},
    "extension": python(PROJECT + '[tool.setuptools]\next-modules = [{name = "a", sources = ["a.c"]}]'),
    "hook": python(PROJECT + HATCH + "[tool.hatch.build.targets.wheel.hooks.custom]"),
    "own-backend": python(PROJECT + HATCH + 'backend-path = ["."]'),
    "setup.cfg": python(PROJECT, **{"setup.cfg": "[options]\nscripts = bin/a"}),
    "not-editable": {"requirements.txt": "./lib\n"},
    "vendored-wheel": {"requirements.txt": "wheels/a-1-py3-none-any.whl\n"},
    "find-links": {"requirements.txt": "-f wheels\na\n"},
    "editable-that-builds": {"requirements.txt": "-e lib\n", "lib/setup.py": ""},
    "file-url": python(PROJECT + 'dependencies = ["a @ file:///workspace/a"]'),
    "uv-directory": python(PROJECT, **{"uv.lock": '[[package]]\nsource = {directory = "lib"}'}),
    "poetry-directory": python(PROJECT, **{"poetry.lock": '[[package]]\nsource = {type = "directory"}'}),
    "prepare": node(scripts={"prepare": "tsc"}),
    "postinstall-of-a-member": node(workspaces=["a"]) | {"a/package.json": '{"scripts": {"postinstall": "x"}}'},
    "gyp": node() | {"binding.gyp": ""},
    "file-dependency": node(devDependencies={"a": "file:a"}),
    "file-in-lock": node({"packages": {"node_modules/a": {"resolved": "file:a.tgz"}}}),
    "no-lock": {"package.json": '{"name": "app"}'},
    "one-of-two": node() | {"cli/Cargo.toml": "[package]"},
    "make": {"Makefile": "deps:\ntest:\n"},
}


@pytest.mark.parametrize("case", PLAIN)
def test_a_setup_that_only_installs_dependencies_gets_inputs_that_all_match(tmp_path, case):
    files, expected = PLAIN[case]
    assert inputs_of(tmp_path, files) == expected
    assert unmatched(expected, list(files)) == []


@pytest.mark.parametrize("case", BUILDING)
def test_a_setup_that_may_build_or_run_the_project_gets_no_inputs(tmp_path, case):
    assert inputs_of(tmp_path, BUILDING[case]) == []


def test_where_setuptools_discovers_packages_a_new_one_is_an_input_and_the_code_is_not(tmp_path):
    files = {"pyproject.toml": PROJECT, "app/__init__.py": "", "tests/test_app.py": ""}
    globs = inputs_of(tmp_path, files)
    result = CommitFiles("", dict.fromkeys([*files, "app/deep/new.py", "NOTES", "second/__init__.py"], "100644"))
    assert set(result.inputs(globs)) == {"pyproject.toml", "second/__init__.py"}
    assert unmatched(globs, list(files)) == []


UV = built_by("uv_build")
POETRY = built_by("poetry.core.masonry.api")
LAYOUTS = {
    "uv": (UV, "src/app/__init__.py"),
    "uv-named": (UV + '[tool.uv.build-backend]\nmodule-name = "a.b"\nmodule-root = ""', "a/b/__init__.py"),
    "flit": (built_by("flit_core.buildapi"), "app.py"),
    "poetry": (POETRY, "app/__init__.py"),
    "poetry-listed": (POETRY + '[tool.poetry]\npackages = [{include = "a", from = "lib"}]', "lib/a/__init__.py"),
    "hatch": (HATCH, "app/__init__.py"),
    "hatch-listed": (HATCH + '[tool.hatch.build.targets.wheel]\npackages = ["lib/a"]', "lib/a/__init__.py"),
    "pdm": (built_by("pdm.backend"), "src/a/__init__.py"),
    "setuptools-src": ("", "src/a/__init__.py"),
    "setuptools-listed": ('[tool.setuptools]\npackages = ["a"]\npackage-dir = {"" = "lib"}', "lib/a/__init__.py"),
    "setuptools-module": ('[tool.setuptools]\npy-modules = ["a"]', "a.py"),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_the_file_by_which_the_build_finds_the_package_is_an_input(tmp_path, case):
    config, marker = LAYOUTS[case]
    assert inputs_of(tmp_path, {"pyproject.toml": PROJECT + config, marker: ""}) == ["/pyproject.toml", f"/{marker}"]


@pytest.mark.parametrize("case", LAYOUTS)
def test_a_package_that_no_file_marks_gets_no_inputs(tmp_path, case):
    config, _ = LAYOUTS[case]
    assert inputs_of(tmp_path, {"pyproject.toml": PROJECT + config, "src/space/part/code.py": ""}) == []
