"""What is known of the programs that checks run, and of the files that tell them what to do."""

import re
from collections.abc import Collection

TEST_RUNNERS = frozenset(
    {
        *("pytest", "py.test", "unittest", "nose2", "jest", "vitest", "mocha", "ava", "tap", "jasmine", "node:test"),
        *("tape", "playwright", "ctest", "bats", "prove", "rspec", "phpunit"),
    }
)
LINTERS = frozenset(
    {
        *("ruff", "mypy", "pyright", "flake8", "pylint", "black", "isort", "eslint", "prettier", "biome", "tsc"),
        *("shellcheck", "gofmt", "golangci-lint", "rustfmt", "clang-format", "codespell", "yamllint"),
    }
)
READERS = LINTERS | {
    *("test", "[", "[[", "grep", "egrep", "rg", "diff", "cmp", "cat", "head", "tail", "wc", "sort", "cut", "tr", "jq"),
    *("ls", "stat", "echo", "printf", "true", "false", ":", "exit", "set", "sleep", "git", "py_compile", "compileall"),
    *("fi", "done", "}"),
}
"""These run none of the project's code. To them, a test is data like any other file."""

OTHER_CODE = "?"
"""Stands for the project's own code, and for whatever a check runs that its text does not show."""

WRAPPERS = frozenset(
    {
        *("if", "then", "elif", "else", "do", "while", "until", "!", "{", "export", "env", "exec", "command", "time"),
        *("timeout", "nice", "xargs", "xvfb-run", "npx", "bunx", "uvx", "c8", "nyc", "cross-env"),
    }
)
"""The rest of the line is a command."""
ENVIRONMENTS = frozenset({"uv", "poetry", "pdm", "hatch", "pipenv", "pipx", "coverage", "bundle"})
"""The same, after `run` or `exec`."""

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "source", "."})
INTERPRETERS = frozenset({"python", "node", "tsx", "ts-node", "deno", "ruby", "perl", "php"})
PACKAGE_MANAGERS = frozenset({"npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all", "turbo", "lerna"})

TASK_FILES = {
    "tox": ("tox.ini", "tox.toml"),
    "nox": ("noxfile.py",),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
    "pre-commit": (".pre-commit-config.yaml",),
}
"""Programs that run whatever a file lists."""

_SCRIPT = r"\.[cm]?[jt]s"
# A check can come to these by ways that its text does not show.
_OF_TEST_RUNNERS = (
    r"conftest\.py|\.?pytest\.(ini|toml)|\.coveragerc|(site|user)customize\.py|[^/]*\.pth"
    rf"|(jest|vitest|playwright|ava|karma)\.[^/]*({_SCRIPT}x?|\.json)|setupTests{_SCRIPT}x?|node\.config\.json"
    r"|\.(mocharc|nycrc|c8rc|taprc)[^/]*|mocha\.opts|\.rspec|phpunit\.xml[^/]*"
)
_CONFIGS = {
    "jest": rf"babel\.config({_SCRIPT}|\.json)|\.babelrc[^/]*|\.swcrc",
    "vitest": rf"vite\.config{_SCRIPT}",
    "ctest": r"CTest[^/]*\.cmake|DartConfiguration\.tcl|CMake(User)?Presets\.json|CMakeCache\.txt",
    "cargo": r"\.cargo/config(\.toml)?|\.config/nextest\.toml|\.?(clippy|rustfmt)\.toml",
    "mvn": r"\.mvn/[^/]*\.config",
    "bun": r"bunfig\.toml",
    "yarn": r"\.yarnrc(\.yml)?",
    "ruff": r"\.?ruff\.toml",
    "mypy": r"\.?mypy\.ini",
    "pyright": r"pyrightconfig\.json",
    "flake8": r"\.flake8",
    "pylint": r"\.?pylintrc",
    "eslint": rf"eslint\.config{_SCRIPT}|\.eslint(rc[^/]*|ignore)",
    "prettier": rf"prettier\.config{_SCRIPT}|\.prettier(rc[^/]*|ignore)",
    "biome": r"biome\.jsonc?",
    "tsc": r"tsconfig[^/]*\.json",
    "shellcheck": r"\.shellcheckrc",
    "golangci-lint": r"\.golangci\.\w+",
    **{program: "|".join(map(re.escape, set(names) - {"tox.ini"})) for program, names in TASK_FILES.items()},
}


_CONFIG_OPTIONS = ("--config", "--config-file", "--rcfile", "--require", "--import", "--loader")
# To other programs, these letters mean something else.
_SHORT_CONFIG_OPTIONS = {
    "-c": {
        *("pytest", "py.test", "nose2", "jest", "vitest", "playwright", "phpunit"),
        *("eslint", "golangci-lint", "yamllint"),
    },
    "-p": {"pytest", "py.test", "tsc", "pyright"},
    "-r": {"mocha", "rspec", *INTERPRETERS},
}


def config_options(program: str) -> list[str]:
    """Those whose value is a config file, or a module to load first."""
    return [*_CONFIG_OPTIONS, *(option for option, users in _SHORT_CONFIG_OPTIONS.items() if program in users)]


def name_of(word: str) -> str:
    """`.venv/bin/python3.12` is `python`."""
    name = word.rpartition("/")[2].partition("@")[0]
    return "python" if re.fullmatch(r"(python|pypy)[\d.]*", name) else name


def config_pattern(programs: Collection[str], *, runs_code: bool) -> re.Pattern[str]:
    """Finds the paths that are config, and nothing else, to these programs."""
    patterns = [pattern for program, pattern in _CONFIGS.items() if program in programs]
    patterns += [_OF_TEST_RUNNERS] if runs_code else []
    return re.compile(rf"(?:^|/)(?:{'|'.join(patterns) or '(?!)'})$")
