"""What `init` proposes for each tool, with and without a CI to follow."""

import json

import pytest

from runner.features.init.tools import find_projects
from runner.features.init.tree import Tree

PROJECT = '[project]\nname = "app"\n'
TESTS = {"tests/test_a.py": "import pytest\n"}
GROUPS = (
    '[dependency-groups]\ntest = ["pytest", "six"]\ndocs = ["sphinx"]\ntyping = ["mypy", "six"]\n'
    'dev = [{include-group = "test"}, {include-group = "docs"}, "ipython"]\n'
)
POETRY = '[tool.poetry]\nname = "app"\n[tool.poetry.group.docs.dependencies]\nsphinx = "*"\n'
CRATE = '[package]\nname = "a"\n'
CTEST = "enable_testing()\n"


def package(scripts, **fields):
    return {"package.json": json.dumps({"scripts": dict(scripts), **fields})}


def workflow(*commands, name="ci", on="[push]", **job):
    steps = [command if isinstance(command, dict) else {"run": command} for command in commands]
    return {f".github/workflows/{name}.yml": f"on: {on}\njobs:\n  a: {json.dumps({'steps': steps, **job})}\n"}


def found(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    tree = Tree(folder, None)
    return find_projects(tree), tree.notes


def commands_for(folder, files):
    projects, _ = found(folder, files)
    return " ; ".join(project.at_root(line) for project in projects for line in project.setup + project.verify)


TESTED = package({"test": "x"})
# Each case has the files, the text that the commands must hold, and the text that they must not.
CASES = {
    "poetry": (
        {"pyproject.toml": POETRY + '[tool.poetry.group.dev.dependencies]\npytest = "*"', **TESTS},
        "poetry install --no-interaction --only main,dev ; .venv/bin/python -m pytest -q",
        "docs",
    ),
    "poetry-without-pytest": (
        {"pyproject.toml": POETRY, **TESTS},
        "--only main ; .venv/bin/python -m pip install pytest",
        "docs",
    ),
    "pdm": (
        {"pyproject.toml": PROJECT + GROUPS, "pdm.lock": "", **TESTS},
        "pdm install --frozen-lockfile --group test --without docs --without typing --without dev",
        "pip",
    ),
    "pdm-only-builds": ({"pyproject.toml": PROJECT + '[tool.pdm.version]\nsource = "scm"'}, "pip install -e .", "pdm"),
    "uv-test-group": (
        {"pyproject.toml": PROJECT + GROUPS, "uv.lock": "", **TESTS},
        "--no-default-groups --group test ;",
        "dev",
    ),
    "pip-test-group": ({"pyproject.toml": PROJECT + GROUPS, **TESTS}, "install -e . pytest six ;", "sphinx"),
    "dev-without-docs": (
        {"pyproject.toml": PROJECT + GROUPS.replace("test", "base").replace("pybase", "pytest"), **TESTS},
        "install -e . ipython pytest six ;",
        "sphinx",
    ),
    "test-group-lacks-pytest": (
        {"pyproject.toml": PROJECT + '[dependency-groups]\ntest = ["six"]\ndev = ["pytest<9"]', **TESTS},
        "six 'pytest<9' ;",
        " pytest ;",
    ),
    "extras-of-setup.py": (
        {"setup.py": "from setuptools import setup\nsetup(extras_require={'docs': [], 'tests': ['pytest']})", **TESTS},
        "install -e '.[tests]' ;",
        "docs",
    ),
    "hashes": (
        {"pyproject.toml": PROJECT, "requirements.txt": "a==1 --hash=sha256:1"},
        "txt ; .venv/bin/pip install -e .",
        "txt -e",
    ),
    "module-named-setup.py": (
        {"pyproject.toml": PROJECT, "a/__init__.py": "", "a/setup.py": "import setuptools\ndef setup(): pass"},
        "-e .",
        "cd a",
    ),
    "doc-folder": ({**TESTED, "doc/requirements.txt": "sphinx"}, "npm test", "pip"),
    "fuzz-crate": (
        {"Cargo.toml": CRATE, "targets/Cargo.toml": CRATE + "[package.metadata]\ncargo-fuzz = true\n[workspace]"},
        "cargo test",
        "targets",
    ),
    "no-manifest": (TESTS, ".venv/bin/pip install pytest ; .venv/bin/python -m pytest -q", "-e"),
    "yarn": ({**TESTED, "yarn.lock": ""}, "yarn install --frozen-lockfile", "npm"),
    "yarn-members": (
        {
            **package({}, workspaces=["*"]),
            "yarn.lock": "",
            "a/package.json": TESTED["package.json"],
            "b/package.json": "{}",
        },
        "yarn --cwd a run test",
        "--cwd b",
    ),
    "modern-yarn": ({**TESTED, "yarn.lock": "# a\n__metadata:\n"}, "yarn install --immutable ; yarn test", "frozen"),
    "bun": ({**TESTED, "bun.lock": ""}, "bun install --frozen-lockfile ; bun run test", "bun test"),
    "buns-own-runner": ({**package({}), "bun.lockb": "", "a.test.ts": ""}, "; bun test", "bun run"),
    "maven": (
        {"pom.xml": "<project><modules><module>a</module></modules></project>", "a/pom.xml": "", "mvnw": ""},
        "sh ./mvnw --batch-mode --offline test",
        "cd a",
    ),
    "gradle": (
        {"settings.gradle": "", "a/build.gradle": ""},
        "gradle --no-daemon --offline --rerun-tasks test",
        "cd a",
    ),
    "cmake": (
        {"CMakeLists.txt": CTEST + 'option(A_TESTS "" OFF)\noption(A_NO_TESTS "" OFF)', "a/CMakeLists.txt": ""},
        "cmake -S . -B build -DA_TESTS=ON ;",
        "cd a",
    ),
    "cmake-beside-a-build-folder": ({"CMakeLists.txt": "", "build/a.sh": ""}, "cmake --build _build", "ctest"),
    "cmake-of-an-extension": (
        {"pyproject.toml": '[build-system]\nrequires = ["scikit-build-core"]', "CMakeLists.txt": ""},
        "-e .",
        "cmake",
    ),
    "ci-chooses-among-lock-files": (
        {**TESTED, "yarn.lock": "", "package-lock.json": "{}", **workflow("npm ci")},
        "npm ci",
        "yarn",
    ),
    "ci-chooses-gradle": (
        {"pom.xml": "", "build.gradle": "", **workflow("./gradlew build -x javadoc")},
        "--rerun-tasks check",
        "mvn",
    ),
    "ci-chooses-make": (
        {"CMakeLists.txt": CTEST, "Makefile": "check:\ntest:\n", **workflow("make -j 2 check")},
        "make check",
        "cmake",
    ),
    "ci-scripts": (
        package({"test": "karma", "test:unit": "x", "lint": "x", "lint:fix": "x", "test:e2e": "x", "release": "x"})
        | workflow(
            "npm i --legacy-peer-deps", "npm run lint:fix\nnpm run test:unit && npm run test:e2e", "npm run release"
        ),
        "npm install --no-package-lock --legacy-peer-deps ; npm run test:unit",
        "test:unit ;",
    ),
    "ci-repeats": (
        package({"test": "npm run lint && x", "lint": "x"}) | workflow("npm run lint", "npm test", "npm test"),
        "lock ; npm test",
        "test ;",
    ),
    "ci-calls-the-runner": (
        package({"dev": "vitest"}) | workflow("pnpm install", "pnpm vitest --coverage"),
        "pnpm install ; pnpm exec vitest run",
        "coverage",
    ),
    "ci-in-a-folder": (
        {"web/package.json": package({"test": "x", "unit": "x"})["package.json"]}
        | workflow("npm run unit", defaults={"run": {"working-directory": "./web"}}),
        "cd web && npm run unit",
        "npm test",
    ),
    "ci-pytest": (
        {"pyproject.toml": PROJECT + GROUPS, "uv.lock": "", **TESTS}
        | workflow(
            "uv run mypy app", "uv run --group docs python -m pytest --cov tests -n ${{ matrix.n }} -m 'not slow'"
        ),
        "--group test --group typing ; uv run --no-sync python -m mypy app ; "
        "uv run --no-sync python -m pytest -q -m 'not slow'",
        "docs",
    ),
    "ci-linter-that-cannot-fail": (
        {"requirements.txt": "black\nisort", **TESTS} | workflow("black --diff .", "isort --check .", "pytest"),
        "-m isort --check .",
        "black",
    ),
    "ci-pytest-values": (
        {"requirements.txt": "", **TESTS} | workflow("pytest --cov -m fast --doctest-glob '*.rst' tests"),
        "pytest -q -m fast --doctest-glob '*.rst' tests",
        "cov",
    ),
    "ci-requirements": (
        {"requirements.txt": "", "ci/pins.txt": "pytest", **TESTS}
        | workflow("python -m pip install -r ci/pins.txt pytest-mock", "coverage run -m pytest tests"),
        "install -r ci/pins.txt pytest-mock ; .venv/bin/python -m pytest -q tests",
        "requirements",
    ),
    "ci-tox": (
        {
            "pyproject.toml": PROJECT + '[project.optional-dependencies]\nfast = ["a"]\nslow = ["b"]',
            "tox.ini": "[testenv]\nextras =\n Fast\n py38: slow\ncommands = pytest --doctest-modules {posargs:tests}",
            **TESTS,
        }
        | workflow("tox -e ${{ matrix.env }}"),
        "-e '.[fast]' pytest ; .venv/bin/python -m pytest -q --doctest-modules tests",
        "slow",
    ),
    "ci-extra-that-setup.py-computes": (
        {"setup.py": "import setuptools\nsetuptools.setup(**found)", **TESTS}
        | workflow("pip install -e .[all] coverage[toml]", "pytest"),
        "-e '.[all]' pytest",
        "toml",
    ),
    "ci-make": (
        {"go.mod": "", "Makefile": "GO = go\ntest:\n\t@$(GO) test -race -tags=a ./...", **workflow("make test")},
        "go test -race -tags=a ./...",
        "make",
    ),
    "ci-cmake": (
        {"CMakeLists.txt": CTEST, **workflow("mkdir build; cd build; cmake .. -DA_TEST=ON")},
        "-DA_TEST=ON",
        "..",
    ),
    "gitlab": (
        {"Cargo.toml": CRATE, ".gitlab-ci.yml": "t:\n script:\n - !reference [.a, b]\n - cargo test --all-features"},
        "cargo test --workspace --all-features --offline",
        "reference",
    ),
    "circleci": (
        {
            "pom.xml": "",
            ".circleci/config.yml": "jobs: {a: {steps: [{run: mvn install -DskipTests -Pa}, {run: mvn verify -Pb}]}}",
        },
        "-Pb --offline verify",
        "-Pa",
    ),
    "travis": (
        package({"test": "x", "unit": "x"}) | {".travis.yml": "script: npm run unit"},
        "npm run unit",
        "npm test",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_proposal(tmp_path, case):
    files, wanted, unwanted = CASES[case]
    commands = commands_for(tmp_path, files)
    assert wanted in commands
    assert unwanted not in commands


@pytest.mark.parametrize(
    "ci",
    [
        workflow("npm run unit", on="{schedule: []}"),
        workflow("npm run unit", name="release"),
        workflow("npm run unit", **{"runs-on": "windows-latest"}),
        workflow({"run": "npm run unit", "continue-on-error": True}),
        workflow({"run": "npm run unit", "if": "runner.os == 'macOS'"}),
        workflow("npm run unit \\\n  --silent || true"),
        workflow("cd elsewhere && npm run unit"),
        workflow("npm run ${{ matrix.script }}"),
        {".github/workflows/ci.yml": "on: push\njobs: [1, {a: }]"},
        {".github/workflows/ci.yml": "on: push\njobs: &a {a: *a}"},
        {".gitlab-ci.yml": "a: {script: npm run unit, when: manual}\nb: [1]\nc: {script: {a: b}, services: [{}]}"},
    ],
)
def test_what_ci_does_not_demand_of_each_change_on_linux_is_not_followed(tmp_path, ci):
    assert commands_for(tmp_path, package({"test": "x", "unit": "x"}) | ci).endswith("; npm test")


def test_what_is_not_understood_is_named(tmp_path):
    files = {**TESTED, "meson.build": "", "src/meson.build": "", "api/Gemfile": "", "docs/Gemfile": "", "bin/check": ""}
    files |= workflow("npm test", "bin/check --all", services={"postgres": {}})
    files[".travis.yml"] = "script: [curl https://me:hunter2@example.com"
    files["pnpm-lock.yaml"] = "lockfileVersion: '6.0'\n"
    (project,), notes = found(tmp_path, files)
    assert project.suggested == ["bin/check --all"]
    assert notes == [
        ".travis.yml is not valid YAML, so it was passed over: line 1",
        "pnpm-lock.yaml is for pnpm 8: if yours is newer, install with `npx --yes pnpm@8`",
        ".github/workflows/ci.yml runs the tests beside postgres: add each under [[services]]",
        "init does not understand meson.build, api/Gemfile: add any set-up and checks that belong there yourself",
    ]
