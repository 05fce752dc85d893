"""The true lifecycle on a small shipped project, in a temporary folder that stands in for all the user's state."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from runner.auth.login import TOKEN_URL_VARIABLE
from runner.codex.locate import bundled_package, in_package
from runner.features.demo.account import MadeUpAccount
from runner.features.demo.model import ScriptedModel, Shell, hand_off
from runner.files import remove_tree
from runner.lifecycle.api import Options, start
from runner.models import RunRecord
from runner.progress import Listener
from runner.shipped import shipped
from runner.workspace.git import Git, git_version
from runner.workspace.source import Source

TASK = "Fix the failing leap year test"
CHECK = "python3 -B -m unittest -q"

_FIX = """apply_patch <<'END'
*** Begin Patch
*** Update File: dates.py
@@
-    return year % 4 == 0
+    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
*** End Patch
END"""
_HANDOFF = hand_off(
    "dates.py",
    summary="A century is a leap year only when 400 divides it.",
    checks=[{"command": CHECK, "exit_code": 0}],
    evidence=["test_dates.py"],
)


@contextlib.contextmanager
def demo_run(listener: Listener | None, *, keep: bool, backend: str | None = None) -> Iterator[tuple[RunRecord, Path]]:
    """Yield the record, and the folder that holds everything until the block ends."""
    git_version()
    folder = Path(tempfile.mkdtemp(prefix="runner-demo-")).resolve()
    try:
        with MadeUpAccount() as account, ScriptedModel(account=account) as model:
            model.script(Shell(CHECK), Shell(_FIX), Shell(CHECK), _HANDOFF)
            account.log_in(folder / "codex")
            options = Options(model_url=model.url, verify=[CHECK])
            if backend:
                options["backend"] = backend
            if package := bundled_package():  # the script is written for this version's tools
                options["codex"] = in_package(package).program
            places = {"RUNNER_HOME": folder / "state", "CODEX_HOME": folder / "codex"}
            with _only_these_settings({**places, TOKEN_URL_VARIABLE: account.token_url}):
                record = start(TASK, repo=_project(folder / "project"), trusted=True, on_event=listener, **options)
        yield record, folder
    finally:
        if not keep:
            remove_tree(folder)


def _project(folder: Path) -> Path:
    shutil.copytree(shipped("fixtures/demo"), folder, ignore=shutil.ignore_patterns("__pycache__"))
    git = Git(
        folder, isolated=True, env=Source(kind="scratch", user_name="Demo", user_email="demo@example.com").identity
    )
    git.run("init", "--quiet", "--initial-branch=main")
    git.run("add", "--all")
    git.run("commit", "--quiet", "--message=Add date helpers")
    return folder


@contextlib.contextmanager
def _only_these_settings(variables: dict[str, Path | str]) -> Iterator[None]:
    before = dict(os.environ)
    for name in before:
        if name.startswith("RUNNER_"):
            del os.environ[name]
    os.environ.update({name: str(value) for name, value in variables.items()})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
