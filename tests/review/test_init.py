import json
import os
import tomllib
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import pytest

from runner.config.settings import Settings
from runner.features.demo.model import Shell, hand_off
from runner.features.init.projects import find_projects
from runner.features.init.proposal import propose
from runner.features.init.tree import Tree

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
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "CARGO_", "GO")):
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
        ({"package.json": TESTED, "yarn.lock": ""}, []),
    ],
    ids=["uv", "pip", "unittest", "undeclared-pytest", "npm", "no-tests", "pnpm", "cargo", "go", "make", "yarn"],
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
    assert {host.replace(".example.com", "") for host in proposal.settings["setup_allow_host"]} == {
        *("index", "wheels:8443", "localhost:8080", "git", "pip", "extra"),
        *("tarballs", "npm", "corp", "crates", "dl", "go"),
    }
    assert proposal.settings["env"] == [
        "UV_DEFAULT_INDEX=http://localhost:8080/simple",
        "PIP_INDEX_URL=https://pip.example.com/simple",
        "GOPROXY=https://go.example.com,direct",
        "npm_config_registry=https://npm.example.com/",
    ]
    notes = "\n".join(proposal.notes)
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
    notes = "\n".join(proposal.notes)
    for words in (
        "package.json is not valid JSON",
        "a/Cargo.toml is not UTF-8",
        "host cannot be read",
        "cargo did not",
    ):
        assert words in notes
    assert proposal.settings["setup_allow_host"] == []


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

    first_line, *_ = preview.out.split("\n")
    schema = json.loads(Path(unquote(first_line.removeprefix("#:schema file://"))).read_text())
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
