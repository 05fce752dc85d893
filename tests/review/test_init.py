import json
import os
import tomllib
from pathlib import Path

import jsonschema
import pytest

from evals.rig import ROOT
from runner.config.settings import Settings
from runner.errors import UsageError
from runner.features.demo.model import Shell, hand_off
from runner.features.init.personal import configured_variables
from runner.features.init.proposal import propose
from runner.features.init.tools import find_projects
from runner.features.init.tree import Tree
from runner.preflight.project import Project

SECRET = "s3cretT0kenOf20Chars"
TEST = "import unittest\nclass T(unittest.TestCase):\n    def test(self): pass\n"


def package(**fields):
    return json.dumps({"name": "x", "version": "1.0.0", **fields})


TESTED = package(scripts={"test": "node --test"})


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.fixture
def proposed(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "CARGO_", "GO", "PDM_", "YARN_", "BUN_")):
            monkeypatch.delenv(name)

    def make(files, home=None, **env):
        write(Path.home(), home or {})
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        proposal = propose(write(tmp_path, files), None)
        written = tomllib.loads(proposal.text())
        Settings(**written)
        assert written == {key: value for key, value in proposal.settings.items() if value}
        assert SECRET.lower() not in json.dumps(proposal.as_json()).lower()
        return proposal

    return make


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        (
            {
                "uv.lock": "",
                "pyproject.toml": '[dependency-groups]\ndev = ["pytest>=8", "ruff"]\n'
                '[tool.uv.workspace]\nmembers = ["libs/*"]',
                "libs/a/pyproject.toml": "[project]",
                "libs/a/tests/test_a.py": "",
            },
            [
                "uv sync --locked --all-packages",
                "uv run --no-sync python -m ruff check .",
                "uv run --no-sync python -m pytest -q",
            ],
        ),
        (
            {
                "pyproject.toml": '[project.optional-dependencies]\ntest = ["pytest"]',
                "tests/test_a.py": TEST,
                "src/setup.py": "",
            },
            ["python3 -m venv .venv", ".venv/bin/pip install -e '.[test]'", ".venv/bin/python -m pytest -q"],
        ),
        (
            {"requirements.txt": "six\n".encode("utf-16"), "tests/test_a.py": TEST},
            [
                "python3 -m venv .venv",
                ".venv/bin/pip install -r requirements.txt",
                ".venv/bin/python -m unittest discover -s tests",
            ],
        ),
        (
            {"requirements.txt": "", "test_a.py": "def test(): pass"},
            [
                "python3 -m venv .venv",
                ".venv/bin/pip install -r requirements.txt pytest",
                ".venv/bin/python -m pytest -q",
            ],
        ),
        (
            {"package.json": package(workspaces=["apps/*"]), "package-lock.json": "{}", "apps/a/package.json": TESTED},
            ["npm ci", "npm run test --workspaces --if-present"],
        ),
        (
            {"package.json": "\ufeff" + package(scripts={"test": 'echo "Error: no test specified"', "lint": "eslint"})},
            ["npm install --no-package-lock", "npm run lint"],
        ),
        (
            {
                "package.json": package(),
                "pnpm-lock.yaml": "",
                "pnpm-workspace.yaml": "packages:\r\n  # a\r\n  - 'apps/**'\r\n\r\n  - lib\r\ncatalog:\r\n  - solo\r\n",
                **dict.fromkeys(("apps/a/b/package.json", "lib/package.json", "solo/package.json"), TESTED),
            },
            [
                "pnpm install --frozen-lockfile",
                "pnpm --recursive run test",
                "cd solo && npm install --no-package-lock",
                "cd solo && npm test",
            ],
        ),
        (
            {"Cargo.toml": "[workspace]", "Cargo.lock": "", "crates/a/Cargo.toml": "[package]"},
            ["cargo fetch --locked", "cargo test --workspace --offline --locked"],
        ),
        (
            {"my $api/go.mod": "", "Makefile": "test:\n\tgo test", "tests/fixtures/go.mod": "", "vendor/x/go.mod": ""},
            ["cd 'my $api' && go mod download", "cd 'my $api' && go vet ./...", "cd 'my $api' && go test ./..."],
        ),
        ({"Makefile": "lint := x\ntest: V=1\nall check: deps\n\ttrue\ndeps:\n"}, ["make deps", "make check"]),
        ({"package.json": package(packageManager="other@1", scripts={"test": "x"})}, []),
    ],
    ids=["uv", "pip", "unittest", "undeclared-pytest", "npm", "no-tests", "pnpm", "cargo", "go", "make", "unknown"],
)
def test_projects_are_recognised(tmp_path, files, commands):
    projects = find_projects(Tree(write(tmp_path, files), None))
    assert [project.at_root(line) for project in projects for line in project.setup + project.verify] == commands


def test_hosts_come_from_lock_files_and_config_without_credentials(proposed):
    lock = {"resolved": f"https://me:{SECRET}@tarballs.example.com/a.tgz", "funding": {"url": "https://no.example.com"}}
    proposal = proposed(
        {
            "api/pyproject.toml": '[project.urls]\nhome = "https://no.example.com"',
            "api/uv.lock": '[[package]]\nsource = { registry = "https://index.example.com/simple" }\n'
            f'wheels = [{{ url = "https://wheels.example.com:8443/a.whl?token={SECRET}" }}]',
            "job/requirements.txt": "# https://no.example.com\n-r ../more.txt\n",
            "more.txt": f"a @ git+https://{SECRET}@git.example.com/a.git@v1\n"
            f"b @ https://{SECRET}/x@odd.example.com/\n-r more.txt",
            "web/package.json": package(dependencies={"@corp/ui": "1"}),
            "web/package-lock.json": json.dumps({"packages": {"node_modules/a": lock}}),
            "cli/Cargo.toml": "[package]",
            "cli/Cargo.lock": '[[package]]\nsource = "registry+https://no.example.com/index"',
            "svc/go.mod": "require example.com/a v1.0.0",
        },
        home={
            ".config/pip/pip.conf": f"[global]\nindex-url = https://me:{SECRET}@pip.example.com/simple\n"
            f"extra-index-url =\n  https://extra.example.com/{SECRET}/simple\n",
            ".config/uv/uv.toml": '[[index]]\nurl = "http://localhost:8080/simple"\ndefault = true',
            ".npmrc": f"registry=https://npm.example.com/\n//npm.example.com/:_authToken={SECRET}\n"
            "@corp:registry=https://corp.example.com\n@unused:registry=https://no.example.com\n",
            ".cargo/registry/index/crates.example.com-1949cf8c/config.json": '{"dl": "https://dl.example.com/{crate}"}',
        },
        GOPROXY="https://go.example.com,direct",
    )
    shared = {host.replace(".example.com", "") for host in proposal.settings["setup_allow_host"] if "example" in host}
    assert shared == {"index", "wheels:8443", "git", "tarballs", "crates", "dl"}
    assert proposal.settings["env"] == ["UV_DEFAULT_INDEX=https://index.example.com/simple"]
    assert proposal.personal_settings == {
        "env": [
            "UV_DEFAULT_INDEX=http://localhost:8080/simple",
            "PIP_INDEX_URL=https://pip.example.com/simple",
            "GOPROXY=https://go.example.com,direct",
            "npm_config_registry=https://npm.example.com/",
        ],
        "setup_allow_host": ["localhost:8080", "pip.example.com", "go.example.com", "npm.example.com"],
    }
    for own in ("localhost", "pip.example", "go.example", "npm.example", "corp", "extra.", str(Path.home())):
        assert own not in proposal.text()
    notes = "\n".join([*proposal.notes, *proposal.personal_notes])
    for words in (
        "credential for npm.",
        "credential for pip.",
        "PIP_EXTRA_INDEX_URL",
        "@corp:registry",
        "cannot be read",
    ):
        assert words in notes


def test_with_no_config_the_package_managers_name_their_own_defaults(proposed, tmp_path_factory):
    from pip._internal.models.index import PyPI

    script = "#!/bin/sh\ntest $PWD = / && echo 'registry = \"https://default.example.com/\"'"
    programs = write(tmp_path_factory.mktemp("bin"), {"npm": script})
    (programs / "npm").chmod(0o755)
    proposal = proposed({"requirements.txt": "", "package.json": "{}"}, PIP_CONFIG_FILE=os.devnull, PATH=str(programs))
    assert proposal.settings["setup_allow_host"] == [PyPI.netloc, PyPI.file_storage_domain, "default.example.com"]
    assert proposal.settings["env"] == []


def test_broken_and_odd_files_become_notes(proposed):
    proposal = proposed(
        {
            "package.json": '{"scripts": ',
            ".npmrc": "registry=https://*.example.com\n@a:registry=https://${HOST}/",
            "a/Cargo.toml": b"\xff\xfa",
            "b/pyproject.toml": "project = 1\ndependency-groups = 2\n[tool.uv]\nindex = 3\nindex-url = 'file:///x'",
            'c"\x1b/go.mod': "",
        }
    )
    notes = "\n".join([*proposal.notes, *proposal.personal_notes])
    for words in (
        "package.json is not valid JSON",
        "a/Cargo.toml is not UTF-8",
        "host cannot be read",
        "cargo did not",
    ):
        assert words in notes
    assert not [host for host in proposal.settings["setup_allow_host"] if "example" in host or "$" in host]


def test_the_written_file_carries_a_run_and_is_never_replaced_unasked(rig):
    makefile = "$(shell touch parsed)\ndeps:\n\ttouch ready\ntest:\n\ttest -e ready && grep two ../a.txt\n"
    rig.commit({"my lib/Makefile": makefile, ".gitignore": "ready\nparsed\nignored/\n", "ignored/go.mod": ""})
    path = rig.repo / "runner.toml"
    preview = rig.runner("init", "--dry-run")
    assert not path.exists()
    done = rig.runner("init", cwd=rig.repo / "src")
    assert "make in my lib/\n" in done.out
    assert path.read_text() == preview.out
    assert not list(rig.repo.rglob("parsed"))

    assert "git add runner.toml && git commit" in done.out
    assert str(ROOT) not in preview.out
    schema = json.loads((ROOT / "schemas/config.schema.json").read_text())
    with_examples = "\n".join(line.removeprefix("# ") if " = " in line else line for line in preview.out.split("\n"))
    assert len(tomllib.loads(with_examples)) == 9
    jsonschema.validate(tomllib.loads(with_examples), schema)
    assert rig.start(Shell("echo two > a.txt"), hand_off("a.txt"))["outcome"] == "verified"

    path.write_text("mine, and not even TOML")
    refused = rig.runner("init", "--json")
    assert refused.code == 3
    assert refused.json["error"]["code"] == "config_exists"
    assert path.read_text() == "mine, and not even TOML"
    assert rig.runner("init", "--force", "--json").json["text"] == path.read_text()


@pytest.mark.parametrize(
    ("manifest", "asked"),
    [
        (package(scripts={"test": "vitest run"}), "--outputFile.junit="),
        (package(scripts={"test": "jest"}, devDependencies={"jest-junit": "16"}), "JEST_JUNIT_OUTPUT_FILE="),
    ],
)
def test_a_runner_that_can_write_a_report_is_asked_for_one(proposed, manifest, asked):
    settings = proposed({"web/package.json": manifest}).settings
    assert f"{asked}node_modules/.cache/junit.xml" in settings["verify"][0]
    assert settings["test_report"] == ["/web/node_modules/.cache/junit.xml"]


@pytest.mark.parametrize("script", ["jest", "vitest run && tsc", "vitest --reporter=dot"])
def test_any_other_test_script_is_left_as_it_is(proposed, script):
    settings = proposed({"package.json": package(scripts={"test": script})}).settings
    assert (settings["verify"], settings["test_report"]) == (["npm test"], [])


@pytest.mark.parametrize(
    ("files", "hosts"),
    [
        (
            {
                "pyproject.toml": '[[tool.poetry.source]]\nname = "a"\nurl = "https://a.example.com/simple"',
                "poetry.lock": '[[package]]\n[package.source]\ntype = "git"\nurl = "https://b.example.com/b.git"',
            },
            ["a.example.com", "b.example.com"],
        ),
        ({"pyproject.toml": '[[tool.pdm.source]]\nname = "pypi"\nurl = "https://a.example.com"'}, ["a.example.com"]),
        (
            {
                "package.json": "{}",
                "yarn.lock": 'a@1:\r\n  resolved "https://a.example.com/a.tgz#1"\r\n',
                ".yarnrc": 'registry "https://b.example.com"',
            },
            ["a.example.com", "b.example.com"],
        ),
        (
            {
                "package.json": "{}",
                ".yarnrc.yml": "npmRegistryServer: https://a.example.com\n"
                "npmScopes: {b: {npmRegistryServer: 'https://b.example.com'}}",
            },
            ["a.example.com", "b.example.com"],
        ),
        ({"package.json": "{}", "bunfig.toml": '[install]\nregistry = "https://a.example.com"'}, ["a.example.com"]),
        (
            {
                "pom.xml": '<project xmlns="x"><url>https://no.example.com</url><repositories><repository>'
                "<url>https://b.example.com/m2</url></repository></repositories></project>",
                ".mvn/wrapper/maven-wrapper.properties": "distributionUrl=https://a.example.com/maven.zip",
            },
            ["a.example.com", "b.example.com"],
        ),
        (
            {
                "build.gradle.kts": 'repositories { maven { url = uri("https://b.example.com") }\n'
                'maven("https://c.example.com") }\npublishing { maven("https://no.example.com") }',
                "gradle/wrapper/gradle-wrapper.properties": "distributionUrl=https\\://a.example.com/gradle.zip",
            },
            ["a.example.com", "b.example.com", "c.example.com"],
        ),
        (
            {"CMakeLists.txt": "project(a HOMEPAGE_URL https://no.example.com)\nFetch(a URL https://a.example.com/a)"},
            ["a.example.com"],
        ),
    ],
    ids=["poetry", "pdm", "yarn", "modern-yarn", "bun", "maven", "gradle", "cmake"],
)
def test_each_tools_own_files_name_its_hosts(proposed, files, hosts):
    assert proposed(files, PATH="/nonexistent").settings["setup_allow_host"] == hosts


def test_a_mirror_joins_the_users_own_config_once_and_keeps_what_is_there(rig):
    rig.commit({"requirements.txt": ""})
    before = '# mine\nenv = "A=1"\nsetup-allow-host = ["a.example.com"]\n'
    config = write(rig.state, {"config.toml": before}) / "config.toml"
    mirror = {"PIP_INDEX_URL": f"https://me:{SECRET}@mirror.example.com/simple"}
    assert "mirror.example.com" in rig.runner("init", "--dry-run", env=mirror).err
    assert config.read_text() == before
    config.chmod(0o400)
    assert "was not changed (It is read-only)" in rig.runner("init", env=mirror).out
    assert config.read_text() == before
    config.chmod(0o600)
    shown = rig.runner("init", "--force", env=mirror).out
    assert str(config) in shown
    assert "git does not ignore .venv/" in shown
    rig.runner("init", "--force", env={"PIP_INDEX_URL": "https://other.example.com/simple"})
    assert config.read_text().startswith("# mine\n")
    assert tomllib.loads(config.read_text()) == {
        "env": ["A=1", "PIP_INDEX_URL=https://mirror.example.com/simple"],
        "setup-allow-host": ["a.example.com", "mirror.example.com"],
    }
    assert ".example.com/simple" not in (rig.repo / "runner.toml").read_text()


def test_what_the_users_config_sets_decides_and_is_not_overridden(tmp_path, monkeypatch):
    config = tmp_path / "config.toml"
    config.write_text('env = ["UV_INDEX_URL=https://a.example.com", "NPM_CONFIG_REGISTRY=https://a.example.com"]')
    for name in ("UV_DEFAULT_INDEX", "npm_config_registry", "PIP_INDEX_URL"):
        monkeypatch.setenv(name, "https://b.example.com")
    monkeypatch.setenv("PATH", "/nonexistent")
    write(tmp_path, {"uv.lock": "", "package.json": "{}", "job/requirements.txt": ""})
    proposal = propose(tmp_path, None, configured_variables(config))
    assert [entry for entry in proposal.personal_settings["env"] if "b.example" in entry] == [
        "PIP_INDEX_URL=https://b.example.com"
    ]
    assert "uv sync --locked" not in proposal.text()
    config.write_text('[env]\nA = "1"\n')
    with pytest.raises(UsageError, match="env"):
        configured_variables(config)


def test_a_requirements_file_that_includes_itself_through_a_link_is_read_once(proposed, tmp_path):
    (tmp_path / "again").symlink_to(".")
    proposal = proposed({"requirements.txt": "-i https://a.example.com\n-r again/requirements.txt"})
    assert proposal.settings["setup_allow_host"] == ["a.example.com"]


def test_what_no_clone_would_have_stays_out_of_the_shared_file(rig):
    write(rig.repo.parent, {"private": SECRET})
    (rig.repo / "linked.txt").symlink_to("../private")
    files = {
        ".gitignore": "uv.lock\n",
        "pyproject.toml": '[project]\n[dependency-groups]\ntest = ["-r linked.txt"]',
        "api/pyproject.toml": "[tool.uv]",
        "api/uv.lock": '[[package]]\nsource = { registry = "https://mine.example.com/simple" }',
    }
    text = propose(write(rig.repo, files), Project.at(rig.repo).repository).text()
    assert "cd api && uv sync" in text
    assert "pip install -e ." in text
    assert "mine.example.com" not in text
    assert SECRET not in text


def test_the_readmes_commands_verify_a_project_with_no_manifest(rig):
    repo = rig.make_repo("dates", {path.name: path.read_text() for path in (ROOT / "fixtures/demo").glob("*.py")})
    assert rig.runner("init", cwd=repo).code == 0
    assert rig.runner("trust", cwd=repo).code == 0
    fix = "sed -i 's/% 4 == 0/& and (year % 100 != 0 or year % 400 == 0)/' dates.py"
    rig.model.script(Shell(fix), hand_off("dates.py"))
    record = rig.runner("start", "--json", "Fix the failing leap year test", cwd=repo).json
    assert record["outcome"] == "verified"
    assert record["proof"]["level"] == "proven"


def test_a_cmake_projects_check_compiles_the_result_and_the_agents_build_stays_out_of_it(rig):
    lists = 'project(a C)\noption(A_TESTS "Build them" OFF)\nif(A_TESTS)\nenable_testing()\n'
    lists = f"cmake_minimum_required(VERSION 3.21)\n{lists}add_executable(a a.c)\nadd_test(a a)\nendif()\n"
    files = {"CMakeLists.txt": lists, "a.c": "int main(void) { return 0; }\n", "Makefile": "test:\n\ttrue\n"}
    repo = rig.make_repo("c", files)
    rig.runner("init", cwd=repo)
    record = rig.start(Shell("cmake --build build && echo 'this is not C' > a.c"), hand_off("a.c"), cwd=repo)
    assert record["outcome"] == "checks_failed"
    assert record["changed_files"] == ["a.c"]
    assert record["proof"]["base"]["passed"] == 1
