"""The decision alone, for hooks that hand over to a program which the tests do not install."""

import json

import pytest

from runner.features.apply.hooks import Influence
from runner.workspace.repository import Repository

MANIFEST = {
    "main": "src/index.js",
    "scripts": {"start": "node src/index.js", "lint": "npm run deep", "deep": "node tools/deep.js"},
    "lint-staged": {"*.js": "node tools/staged.js"},
}
PRE_COMMIT = 'exec "$INSTALL_PYTHON" -mpre_commit "${ARGS[@]}"'


@pytest.mark.promise(8)
@pytest.mark.parametrize(
    ("hook", "steering", "harmless"),
    [
        (PRE_COMMIT, [".pre-commit-config.yaml", "pre_commit/__main__.py", "tools/local.py"], ["src/app.py", "exec"]),
        ("npm run lint", ["package.json", "tools/deep.js", "eslint.config.mjs"], ["src/index.js", "lint"]),
        ("npx lint-staged", [".lintstagedrc.json", "tools/staged.js", "Node_Modules/.bin/x"], ["README.md"]),
        ("lefthook run pre-commit", ["lefthook.yml", ".lefthook/pre-commit/a.sh"], ["package.json"]),
        ('# see old.sh\n. helpers; "$ROOT/bin/check"', ["helpers", "bin/check", "bin"], ["old.sh", "bin/other"]),
    ],
)
def test_what_steers_a_hook(rig, hook, steering, harmless):
    rig.commit({"package.json": json.dumps(MANIFEST), ".pre-commit-config.yaml": "- entry: python tools/local.py"})
    repository = Repository.find(rig.repo)
    folder = repository.git_dir / "hooks"
    (folder / "pre-commit").write_text(hook)
    causes = [Influence(repository, [path]).on_hooks(folder).get("pre-commit") for path in steering + harmless]
    assert causes == steering + [None] * len(harmless)
