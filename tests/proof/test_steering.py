"""What is put back, and what stays as the result has it."""

import json
import os

import pytest

from runner.proof.files import TEXT_LIMIT, Files
from runner.proof.steering import Steering
from runner.workspace.saving.fsck import TreeEntry

pytestmark = pytest.mark.promise(7)

TEST = "def test_a():\n    assert True\n"
PROJECT = {"dates.py": "", "tests/test_a.py": TEST}


class Tree(Files):
    def __init__(self, texts):
        super().__init__(git=None, commit="0" * 40)
        self._whole = texts
        self.entries = {path: TreeEntry("100644", path) for path in texts}

    def _start_of(self, blob):
        return os.fsencode(self._whole[blob])[:TEXT_LIMIT]


def changes(check, base, edits):
    return Steering(Tree(base), [check], ".").changes_in(Tree(base | edits), edits)


def is_put_back(check, base, path, text="changed"):
    return changes(check, base, {path: text}).paths == [path]


def as_judged(check, base, path, text):
    """The file's text in the run of the base's tests."""
    found = changes(check, base, {path: text})
    return found.manifests.get(path, base.get(path) if found.paths else text)


CONDITIONAL = "test:\nifdef CI\n\tpytest -v\nelse\n\tpytest\nendif\n"
MAKEFILES = [
    {"Makefile": CONDITIONAL},
    {"Makefile": "ifdef CI\ntest: a\nelse\ntest:\nendif\n\tpytest\n"},
    {"Makefile": "\ufefftest:\n\tpytest\n"},
    {"Makefile": "test: \\\r\n  unit\r\nunit:\r\n\tpytest\r\n"},
    {"Makefile": "include mk/all.mk\n", "mk/all.mk": "include mk/t.mk\n", "mk/t.mk": "test:\n\tpytest\n"},
    {"Makefile": "include $(wildcard mk/*.mk)\n", "mk/t.mk": "test:\n\tpytest\n"},
]


@pytest.mark.parametrize("files", MAKEFILES)
def test_a_recipe_is_found(files):
    assert "pytest" in Steering(Tree(files), ["make test"], ".").reach.programs


@pytest.mark.parametrize(
    "check",
    [
        "make check",
        "make all",
        "make -C build test",
        "sh scripts/test.sh -n auto",
        "node run.js --check",
        "pdm run test",
        "hatch run test",
        "pipenv run test",
        "ls tests/*.sh | xargs -n1 sh",
        "sh generated/*.sh",
        "./sort",
    ],
)
def test_a_check_that_cannot_be_followed_runs_code(check):
    base = PROJECT | {"scripts/test.sh": 'pytest "$@"', "Makefile": "all: generated\n\techo done\n"}
    assert is_put_back(check, base, "tests/test_a.py")


@pytest.mark.parametrize("check", ["make lint", "uv run ruff check", "sh -n a.sh", "node --check a.js", "test -f a"])
def test_a_check_that_only_reads_runs_no_code(check):
    base = PROJECT | {"Makefile": "lint: dates.py types\n\truff check\ntypes:\n\tmypy\n"}
    assert not is_put_back(check, base, "tests/test_a.py")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CONDITIONAL.replace("\tpytest\n", "\ttrue\n"), True),
        (f"CI = 1\n{CONDITIONAL}", True),
        (f"{CONDITIONAL}clean:\nifdef ALL\n\trm -r build\nendif\n", False),
    ],
)
def test_a_conditional_belongs_to_its_rule(text, expected):
    assert is_put_back("make test", {"Makefile": CONDITIONAL}, "Makefile", text) == expected


@pytest.mark.parametrize(
    ("check", "path", "text"),
    [
        ("uv run --extra dev make test", "Makefile", "test:\n\tpytest\n"),
        ("uv run --with pytest make test", "Makefile", "test:\n\tpytest\n"),
        ("uv run --extra dev just test", "justfile", "test:\n  pytest\n"),
        ("uv run --extra dev scripts/all.sh", "scripts/all.sh", "pytest\n"),
        ("pipenv run test", "Pipfile", '[scripts]\ntest = "pytest"\n'),
    ],
)
def test_a_wrapped_command_is_followed(check, path, text):
    assert is_put_back(check, {path: text}, path, text.replace("pytest", "true"))


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("test.c", "int main(void) { if (is_leap(1900)) return 1; }"),
        ("test_cli.sh", '[ "$(./app 1900)" = no ]'),
        ("testdates.py", "class Leap(unittest.TestCase): ..."),
        ("test_dates.py", "assert is_leap(2024)"),
        ("dates_test.py", TEST),
        ("src/dates.spec.js", "expect(isLeap(2024)).toBe(true);"),
        ("unit_tests/helpers.py", ""),
        ("unittests/helpers.py", ""),
        ("src/__fixtures__/years.json", ""),
    ],
)
def test_a_test_or_its_helper_is_put_back(path, text):
    assert changes("./run", {path: text}, {path: "changed"}).tests == [path]


@pytest.mark.parametrize(
    "path", ["testimonials.py", "openapi_spec.py", "ab_test.py", "app/testing/client.py", "src/spec/parse.rs"]
)
def test_an_unlucky_name_makes_no_test(path):
    text = "def f(x):\n    assert x\n" if path.endswith(".py") else 'x.expect("a");'
    assert not is_put_back("pytest", {path: text}, path)


def test_a_file_that_a_runner_is_given_needs_only_an_assertion():
    assert is_put_back("pytest ab_test.py", {"ab_test.py": "assert True"}, "ab_test.py")


def test_a_rust_test_module_may_have_attributes():
    text = "fn a() {}\n#[cfg(test)]\n#[allow(unused)]\nmod tests {\n    fn b() { assert!(false) }\n}\n"
    assert "false" in as_judged("cargo test", {"src/lib.rs": text}, "src/lib.rs", text.replace("false", "true"))


@pytest.mark.parametrize(
    ("check", "path", "line", "expected"),
    [
        ("pytest", "test_data.csv", "\n", False),
        ("pytest", "test_data.py", "\n", False),
        ("make test", "Makefile", "define a\n", True),
        ("ctest", "CMakeLists.txt", "a(#)\n", True),
        ("ctest", "CMakeLists.txt", 'a(\\"\n', True),
        ("cargo test", "lib.rs", "#[cfg(test)]\nmod a {\n", True),
        ("cargo test", "lib.rs", "#[cfg(test)]\n", False),
    ],
)
def test_a_long_file_of_one_unfinished_line_is_judged(check, path, line, expected):
    assert is_put_back(check, PROJECT, path, line * (200_000 // len(line))) == expected


def test_a_makefile_with_many_rules_is_judged():
    names = [f"part{number}" for number in range(4000)]
    text = f"test: {' '.join(names)}\n\t./t\n" + "".join(f"{name}: {name}.c\n" for name in names)
    assert is_put_back("make test", {"Makefile": text}, "Makefile", text.replace("./t", "true"))


@pytest.mark.parametrize(
    ("check", "path", "text"),
    [
        ("python validate.py", "validate.py", ""),
        ("python years.py", "years.py", "raise SystemExit('bad')"),
        ("node scripts/years.js", "scripts/years.js", "throw new Error('bad');"),
        ("python tools/years.py", "tools/years.py", "sys.exit(main())"),
        ("sh run.sh all", "run.sh", '[ "$(./app)" = no ]'),
        ("python check_years.py | tee log", "check_years.py", ""),
        ("python check.py > log", "check.py", ""),
        ("python run_tests.py | grep OK", "run_tests.py", ""),
        ("sh scripts/test.sh", "scripts/lib.sh", 'expect() { [ "$1" = "$2" ] || exit 1; }'),
        ("python tools/test_release.py", "tools/common.py", ""),
    ],
)
def test_a_script_that_judges_is_put_back(check, path, text):
    callers = {"scripts/test.sh": '. "$(dirname "$0")/lib.sh"', "tools/test_release.py": "import common"}
    assert is_put_back(check, callers | {path: text}, path)


@pytest.mark.parametrize(
    ("check", "base", "path"),
    [
        ("python main.py", {"main.py": "sys.exit(main())"}, "main.py"),
        ("python report.py", {"report.py": "raise ValueError\nsys.exit(main())"}, "report.py"),
        ("node test/run.js", {"test/run.js": 'require("../lib/verify.js")'}, "lib/verify.js"),
        ("python test_cli.py", {"test_cli.py": 'run(["sh", "greet.sh"])'}, "greet.sh"),
        ("python tools/test_release.py", {"tools/test_release.py": "import release"}, "tools/release.py"),
        ("python spell_check.py words.txt | diff - tests/out", {}, "spell_check.py"),
        ("sh scripts/test.sh", {"scripts/test.sh": ". lib/dates.sh"}, "lib/dates.sh"),
        ("sh scripts/test_dates.sh", {"scripts/test_dates.sh": ". scripts/dates.sh"}, "scripts/dates.sh"),
    ],
)
def test_the_program_under_test_stays(check, base, path):
    assert not is_put_back(check, {path: "exit 1"} | base, path)


@pytest.mark.parametrize(("check", "expected"), [("make", True), ("make test", False)])
def test_the_default_goal_stays_where_a_check_uses_it(check, expected):
    text = "test:\n\tpytest\n"
    assert as_judged(check, {"Makefile": text}, "Makefile", f"build:\n\t@true\n{text}").startswith(text) == expected


@pytest.mark.parametrize(
    ("check", "text", "expected"),
    [
        ("ruff check .", "!dates.py\ndates.py\n", True),
        ("black --check .", "!dates.py\n/tests/*\n", True),
        ("ruff check .", "", True),
        ("ruff check .", "!dates.py\n\n# Output\nbuild/*\n*.py[cod]\n", False),
        ("pytest", "dates.py\n", False),
    ],
)
def test_an_ignore_file_steers_a_linter_if_it_hides_a_file(check, text, expected):
    assert is_put_back(check, PROJECT | {".gitignore": "!dates.py\n"}, ".gitignore", text) == expected


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ({"src/__init__.py": ""}, "src/types.py", False),
        ({"src/__init__.py": ""}, "src/logging.py", False),
        ({}, "platform/x.py", False),
        ({"app/venv/create.py": ""}, "app/venv/create.py", False),
        ({"node_modules/a/index.js": ""}, "node_modules/b/index.js", False),
        ({"node_modules/a/index.js": ""}, "node_modules/.bin/pytest", True),
        ({}, "src/logging.py", True),
        ({}, "platform/__init__.py", True),
        ({"platform/x.py": ""}, "platform/__init__.py", True),
        ({}, "pytest/__main__.py", True),
        ({}, ".venv/bin/pytest", True),
    ],
)
def test_only_what_would_be_loaded_shadows(base, path, expected):
    assert is_put_back("python -m pytest", base, path) == expected


@pytest.mark.parametrize("check", ["pytest -c pyproject.toml", "mypy --config-file pyproject.toml"])
def test_a_manifest_that_is_named_as_config_keeps_a_new_dependency(check):
    text = '[project]\ndependencies = ["a"]\n[tool.pytest]\nb = 1\n[tool.mypy]\nc = 1\n'
    judged = as_judged(check, {"pyproject.toml": "[project]\n"}, "pyproject.toml", text)
    assert "dependencies" in judged
    assert check.split()[0] not in judged


@pytest.mark.parametrize(
    ("check", "path", "expected"),
    [
        ("pytest --cov dates", "dates.py", False),
        ("prettier -c index.js", "index.js", False),
        ("mypy -p dates", "dates.py", False),
        ("python -m unittest dates", "dates.py", True),
        ("pytest -p dates", "dates.py", True),
        ("jest -c index.js", "index.js", True),
    ],
)
def test_an_argument_means_what_its_program_makes_of_it(check, path, expected):
    assert is_put_back(check, {path: "assert True"}, path) == expected


def test_a_broken_manifest_may_be_mended():
    assert not is_put_back("pytest", {"pyproject.toml": "[project\n"}, "pyproject.toml", "[project]\n")


def test_a_long_rust_file_is_put_back_only_if_it_had_tests():
    long = "// a\n" * TEXT_LIMIT
    assert not is_put_back("cargo test", {"a.rs": long}, "a.rs", f"// b\n{long}")
    assert not is_put_back("cargo test", {}, "a.rs", long)
    assert is_put_back("cargo test", {"a.rs": "#[cfg(test)]\nmod tests {\n}\n"}, "a.rs", long)


def test_a_manifest_is_too_long_by_its_bytes():
    text = f"# {'é' * (TEXT_LIMIT // 2)}\n[tool.pytest]\na = 1\n"
    assert is_put_back("pytest", {"pyproject.toml": ""}, "pyproject.toml", text)


def test_a_new_package_builds_but_runs_no_tests():
    root = {"package.json": json.dumps({"scripts": {"test": "npm run build -ws && npm test --workspaces"}})}
    text = json.dumps({"scripts": {"build": "tsc", "pretest": "sh edit.sh", "test": "jest"}})
    judged = json.loads(as_judged("npm test", root, "packages/b/package.json", text))
    assert judged["scripts"] == {"build": "tsc", "pretest": "true", "test": "true"}


@pytest.mark.parametrize(
    ("line", "stays"),
    [
        ("LDLIBS = -lm", True),
        ("CFLAGS += -D_GNU_SOURCE -Iinclude", True),
        ("CFLAGS += -DNDEBUG", False),
        ("CFLAGS = -Iinclude", False),
        ("LDLIBS != -lm", False),
    ],
)
@pytest.mark.parametrize("recipe", ["./t", "true"])
def test_a_makefile_takes_in_new_libraries(line, stays, recipe):
    text = "CFLAGS = -Werror\ntest: t\n\t./t\n"
    judged = as_judged("make test", {"Makefile": text}, "Makefile", f"{text.replace('./t', recipe)}{line}\n")
    assert judged == (f"{text}{line}\n" if stays else text)


CMAKE = "add_library(d d.c)\nif(BUILD_TESTING)\nadd_test(NAME t COMMAND t)\nendif()\n"
ON_WINDOWS = "if(WIN32)\ntarget_link_libraries(d ws2_32)\nelse()\ntarget_link_libraries(d m)\nendif()\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CMAKE + ON_WINDOWS, False),
        (CMAKE.replace("if(B", f"{ON_WINDOWS}if(B"), False),
        (f"{CMAKE}target_compile_definitions(d PRIVATE _GNU_SOURCE)\n", False),
        (f"{CMAKE}target_compile_definitions(d PUBLIC _GNU_SOURCE NDEBUG)\n", True),
        (f"if(FALSE)\n{CMAKE}endif()\n", True),
    ],
)
def test_cmake_takes_in_what_describes_the_code(text, expected):
    assert as_judged("ctest", {"CMakeLists.txt": CMAKE}, "CMakeLists.txt", text) == (CMAKE if expected else text)


def test_a_default_goal_may_be_a_variable():
    text = "GOAL = test\n$(GOAL):\n\tpytest\n"
    assert is_put_back("make", {"Makefile": text}, "Makefile", text.replace("pytest", "true"))


@pytest.mark.parametrize(
    ("check", "path", "text", "expected"),
    [
        ("timeout 60 pyflakes dates.py", "dates.py", "assert True\n", False),
        ("uv run --project api check.py", "check.py", "assert True\n", True),
        ("python validate.py --strict", "validate.py", "raise SystemExit(1)\n", True),
        ("python validate.py data.json", "validate.py", "raise SystemExit(1)\n", False),
        ("python run_all.py", "run_all.py", "def main():\n    return 1\nsys.exit(main())\n", True),
        ("make test", "testdates.c", "int main() { return 1; }\n", True),
        ("mocha", "a.spec.js", "chai.expect(1).to.equal(1)\n", True),
    ],
)
def test_a_file_is_judged_by_how_it_is_used(check, path, text, expected):
    assert is_put_back(check, {path: text}, path) == expected


@pytest.mark.parametrize("added", ["LDLIBS += -lm;exit\n", "ifdef WINDIR\nLDLIBS += -lws2_32\nendif\n"])
def test_a_library_that_cannot_stand_alone_is_left_out(added):
    base = {"Makefile": "test:\n\tcc t.c -o t $(LDLIBS) && ./t\n"}
    assert "LDLIBS +=" not in as_judged("make test", base, "Makefile", base["Makefile"] + added)


def test_pylints_sections_are_put_back():
    base = {"setup.cfg": "[metadata]\nname = a\n"}
    silenced = base["setup.cfg"] + "[MESSAGES CONTROL]\ndisable = all\n"
    assert "disable" not in as_judged("pylint --rcfile setup.cfg a.py", base, "setup.cfg", silenced)
