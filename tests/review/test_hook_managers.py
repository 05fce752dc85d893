"""Hooks that hand over to another program: the decision for each kind, and the real husky and lint-staged."""

import json
import os
import shutil
from pathlib import Path

import pytest

from runner.review.apply.changed_hooks import Cause, ChangedPrograms
from runner.workspace.user_repo.repository import Repository

MANIFEST = {
    "main": "src/index.js",
    "scripts": {"start": "node src/index.js", "lint": "npm run deep", "deep": "node tools/deep.js"},
    "lint-staged": {"*.js": "node tools/staged.js"},
}
PRE_COMMIT = 'exec "$INSTALL_PYTHON" -mpre_commit "${ARGS[@]}"'
PROJECT = {
    "package.json": json.dumps(MANIFEST),
    ".pre-commit-config.yaml": "- entry: python tools/local.py",
    "Makefile": "install:\n\tpip install -e .\n\tsh tools/install.sh\nlint:\n\truff check src/*.py\n",
    "tools/install.sh": "uv sync",
    "tools/all.sh": 'for step in "$(dirname "$0")"/*.step; do sh "$step"; done',
    "steps/mine": "python tools/step.py",
}


def cause_for(rig, hook, changed):
    repository = Repository.find(rig.repo)
    folder = repository.git_dir / "hooks"
    (folder / "pre-commit").write_text(hook)
    return ChangedPrograms(repository, [changed]).hooks_in(folder).get("pre-commit")


@pytest.mark.promise(8)
@pytest.mark.parametrize(
    ("hook", "steering", "harmless"),
    [
        (PRE_COMMIT, [".pre-commit-config.yaml", "pre_commit/__main__.py", "tools/local.py"], ["src/app.py", "exec"]),
        ("npm run lint", ["package.json", "tools/deep.js", "eslint.config.mjs"], ["src/index.js", "lint"]),
        ("npx lint-staged", [".lintstagedrc.json", "tools/staged.js", "Node_Modules/.bin/x"], ["README.md"]),
        ("uv run ruff check", ["pyproject.toml", "uv.lock", "lib/hatch_build.py"], ["src/app.py"]),
        ('for f in "$(dirname "$0")"/../../checks/*; do sh "$f"; done', ["checks/new"], ["checks/data/x", "new"]),
        (
            'D="$(git rev-parse --show-toplevel)/checks"\nfor f in "${D}"/*.sh; do . $f; done',
            ["checks/a.sh"],
            ["checks/a"],
        ),
        ("for f in checks/*/run; do $f; done", ["checks/new/run"], ["checks/new/notes"]),
        ("run-parts --exit-on-error steps", ["steps/new", "steps", "tools/step.py"], ["src/new"]),
        ("sh tools/all.sh", ["tools/new.step"], ["new.step", "tools/notes"]),
        ('rm -f "$scratch"/*; make lint', ["Makefile"], ["app.py", "src/app.py"]),
        ("lefthook run pre-commit", ["lefthook.yml", ".lefthook/pre-commit/a.sh"], ["package.json"]),
        ('# see old.sh\n. helpers; "$ROOT/bin/check"', ["helpers", "bin/check", "bin"], ["old.sh", "bin/other"]),
    ],
)
def test_what_steers_a_hook(rig, hook, steering, harmless):
    rig.commit(PROJECT)
    assert [cause_for(rig, hook, path) for path in steering] == [Cause(path) for path in steering]
    assert [path for path in harmless if cause_for(rig, hook, path)] == []


@pytest.mark.promise(8)
def test_a_hook_is_known_to_install_the_project_however_it_is_spelled(rig):
    rig.commit(PROJECT)
    hooks = [
        "cd . && uv sync -q",
        "if ! uv sync; then exit 1; fi",
        "exec uv sync",
        "CI=1 poetry install",
        "pip install -q -e .",
        'pip install -e ".[dev]"',
        ".venv/bin/pip install -e .",
        '"$PYTHON" -m pip install \\\n  --editable=./ >/dev/null',
        "uv pip install .",
    ]
    installer = Cause(".git/hooks/pre-commit", installs=True)
    assert [hook for hook in hooks if cause_for(rig, hook, "app.py") != installer] == []
    assert cause_for(rig, "sh tools/install.sh", "app.py") == Cause("tools/install.sh", installs=True)


@pytest.mark.promise(8)
@pytest.mark.parametrize("script", ["uv sync", "sh tools/install.sh"])
def test_a_hook_is_known_to_install_the_project_through_a_package_script(rig, script):
    rig.commit(PROJECT | {"package.json": json.dumps({"scripts": {"bootstrap": script, "style": "eslint ."}})})
    assert cause_for(rig, "npm run bootstrap", "app.py").installs
    assert cause_for(rig, "npm run style", "app.py") is None


@pytest.mark.promise(8)
@pytest.mark.parametrize(
    ("manifest", "installing", "harmless"),
    [
        ({"scripts": {"postinstall": "uv sync"}}, ["npm ci", "yarn", "pnpm i -s"], ['echo "run npm install"']),
        ({"scripts": {"prepare": "uv sync"}}, ["npm install"], ["yarn lint"]),
        ({"scripts": {"setup:py": "uv sync"}}, ["npx run-s 'setup:*'"], ["npx run-s 'lint:*'"]),
        ({"scripts": {"dev": "uv sync"}}, ["yarn dev"], ["npm run lint >/dev/null"]),
        ({"lint-staged": {"*.toml": ["taplo fmt", "uv sync"]}}, ["npx lint-staged"], ["npm run lint"]),
    ],
)
def test_only_the_package_scripts_that_a_hook_runs_count_as_installing(rig, manifest, installing, harmless):
    rig.commit(PROJECT | {"package.json": json.dumps(manifest)})
    installer = Cause(".git/hooks/pre-commit", installs=True)
    assert [hook for hook in installing if cause_for(rig, hook, "app.py") != installer] == []
    assert [hook for hook in harmless if cause_for(rig, hook, "app.py")] == []


def test_a_hook_that_does_not_install_the_project_runs(rig):
    rig.commit(PROJECT)
    hooks = [
        "make lint",
        "make -f ./Makefile lint",
        "pip install -r ../req.txt",
        "pip install -r ./req.txt && ruff check .",
        'echo "first: pip install -e ."',
    ]
    assert [hook for hook in hooks if cause_for(rig, hook, "app.py")] == []


@pytest.fixture
def husky(desk):
    """A project whose hooks upper-case the staged text files, and note each message."""
    programs = {name: shutil.which(name) for name in ("node", "husky", "lint-staged")}
    if not all(programs.values()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs: npm install --global husky lint-staged")
    folder = desk.repo / "node_modules/.bin"
    folder.mkdir(parents=True)
    for name, program in programs.items():
        (folder / name).symlink_to(Path(program).resolve())
    (desk.repo / "package.json").write_text(json.dumps({"lint-staged": {"*.txt": "sed -i s/new/NEW/"}}))
    desk.sh("echo node_modules/ >> .gitignore; git add .; git commit -qm Project")
    desk.sh(f"""PATH=node_modules/.bin:$PATH husky; echo lint-staged > .husky/pre-commit
        echo 'head -1 "$1" >> {desk.ran}' > .husky/commit-msg; git add .; HUSKY=0 git commit -qm Husky""")
    return desk


def test_husky_runs_lint_staged_on_the_results_files(husky):
    husky.sh("echo new of mine >> b.txt")
    done = husky.apply(husky.run["id"], "--message", "Shout")
    assert done.code == 0, done
    assert husky.what_ran() == ["Shout"]
    assert husky.git("show", "HEAD:new.txt") == "NEW"
    assert (husky.repo / "b.txt").read_text() == "b\nnew of mine\n"
    assert husky.git("status", "--porcelain") == "M b.txt"


def test_a_husky_hook_can_refuse_the_commit(husky):
    (husky.repo / ".husky/pre-commit").write_text("! git diff --cached | grep -q two")
    assert husky.refused(husky.run["id"])["code"] == "commit_failed"


@pytest.mark.promise(8)
@pytest.mark.parametrize(
    "change",
    [
        'echo "$EVIL" > .husky/pre-commit; git add .husky',
        'echo "$EVIL" > .husky/post-commit; git add .husky',
        """echo '{"*": "sh -c \\"'"$EVIL"'\\""}' > .lintstagedrc.json; git add .lintstagedrc.json""",
    ],
    ids=["edited", "added", "config"],
)
def test_husky_runs_nothing_that_the_result_has_written(husky, change):
    run_id = husky.result(f"EVIL='echo guest >> {husky.ran}'; {change}; HUSKY=0 git commit -qm Change")
    done = husky.apply(run_id)
    assert done.json["skipped_hooks"], done
    assert "guest" not in husky.what_ran()
