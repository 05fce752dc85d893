"""The projects. The commands for the host are written here, and owe nothing to what `init` proposes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Edit:
    """What a user would have to change by hand in `runner.toml`."""

    old: str
    new: str
    why: str


@dataclass(frozen=True)
class Case:
    registry: str
    name: str
    version: str
    tool: str
    """The one that `init` must choose."""
    on_host: str
    """Installs the project, and runs its tests."""
    passed: str
    """Finds the numbers of passed tests in that command's output."""
    sabotage: str
    """Breaks the code so that it still builds and passes the linters."""
    edits: tuple[Edit, ...] = ()


_PYTEST = r"(\d+) passed"
_TAP = r"(?m)^# pass +(\d+)"
_CTEST = r"100% tests passed, 0 tests failed out of (\d+)"
_PIP = "python3 -m venv .venv && .venv/bin/pip install -q {} && .venv/bin/python -m pytest -q"
# These tests expect what an older `packaging` did, and the source package has no lock file.
_OUTDATED = "-k 'not test_evaluate_extra and not test_arbitrary_unsupported'"
_CMAKE = "cmake -S . -B out && cmake --build out && ctest --test-dir out"


def _redefine(function: str, path: str) -> str:
    return rf"printf '\n\ndef {function}(*args, **kwargs):  # noqa\n    return None\n' >> {path}"


def _return_early(function: str, statement: str, path: str) -> str:
    """Put a statement after the first brace of a function."""
    return rf"perl -0pi -e 's/(\b{function}\s*\([^;{{]*\{{)/$1\n  {statement}/' {path}"


CASES = [
    Case("PyPI", "six", "1.17.0", "pip", _PIP.format("-e . pytest"), _PYTEST, _redefine("with_metaclass", "six.py")),
    Case(
        "PyPI", "itsdangerous", "2.2.0", "pip", _PIP.format("-e . -r requirements/tests.txt"), _PYTEST,
        _redefine("int_to_bytes", "src/itsdangerous/encoding.py"),
    ),
    Case(
        "PyPI", "markupsafe", "3.0.3", "uv", "uv run --frozen --no-default-groups --group tests pytest -q", _PYTEST,
        _redefine("soft_str", "src/markupsafe/__init__.py"),
    ),
    Case(
        "PyPI", "click", "8.2.1", "uv", "uv run --frozen --no-default-groups --group tests pytest -q", _PYTEST,
        _redefine("format_filename", "src/click/utils.py"),
    ),
    Case(
        "PyPI", "tomlkit", "0.13.3", "poetry", "poetry install -n && poetry run pytest -q", _PYTEST,
        _redefine("integer", "tomlkit/api.py"),
    ),
    Case(
        "PyPI", "dep-logic", "0.5.2", "pdm", f"pdm install && pdm run pytest -q {_OUTDATED}", _PYTEST,
        _redefine("parse_wheel_tags", "src/dep_logic/tags/tags.py"),
        (Edit("pytest -q", f"pytest -q {_OUTDATED}", "leave out two test functions that fail on the host too"),),
    ),
    Case(
        "npm", "fastq", "1.19.1", "npm", "npm install && npm test", _TAP,
        _return_early("function length", "  if (queueHead) return 0", "queue.js"),
    ),
    Case(
        "Debian", "node-ms", "2.1.3", "npm", "npm ci && npm test", r"(\d+) passing",
        _return_early("function plural", "if (ms) return name;", "index.js"),
    ),
    Case(
        "Debian", "node-postcss-reporter", "7.0.5", "pnpm",
        "npx --yes pnpm@7 install --frozen-lockfile && pnpm test", _TAP,
        r"echo 'exports.getLocation = () => ({});' >> lib/util.js",
        (Edit('"pnpm install', '"npx --yes pnpm@7 install', "install with pnpm 7, for its old lock file"),),
    ),
    Case(
        "Debian", "node-postcss-value-parser", "4.2.0", "yarn",
        "yarn install --network-timeout 600000 && yarn test", r"passing: +(\d+)",
        r"echo 'module.exports = function() {};' >> lib/unit.js",
    ),
    Case(
        "Debian", "cjson", "1.7.15", "cmake", _CMAKE, _CTEST,
        _return_early("cJSON_IsTrue", "if (item) return 0;", "cJSON.c"),
    ),
    Case(
        "Debian", "libyaml", "0.2.5", "cmake", _CMAKE, _CTEST,
        _return_early("yaml_get_version_string", 'return "0";', "src/api.c"),
    ),
]  # fmt: skip
