"""A whole run on a small shipped project, in a temporary folder that stands in for all the user's state."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from runner.api import start
from runner.features.demo.model import Shell, hand_off
from runner.features.demo.stage import commit_folder, made_up_user, remove_unless_needed
from runner.models import RunRecord
from runner.progress import Listener
from runner.shipped import shipped
from runner.store.home import Home
from runner.workspace.git import git_version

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
    title="Treat a century as a leap year only when 400 divides it",
    summary="1900 was counted as a leap year, because only the rule of four was applied.",
    checks=[{"command": CHECK, "exit_code": 0}],
    evidence=["test_dates.py"],
)


@contextlib.contextmanager
def demo_run(listener: Listener | None, *, keep: bool, backend: str | None = None) -> Iterator[tuple[RunRecord, Path]]:
    """Yield the record, and the folder that holds everything until the block ends. An open run keeps it."""
    git_version()
    folder = Path(tempfile.mkdtemp(prefix="runner-demo-")).resolve()
    try:
        project = shutil.copytree(
            shipped("fixtures/demo"), folder / "project", ignore=shutil.ignore_patterns("__pycache__")
        )
        commit_folder(project, "Add date helpers")
        with made_up_user(folder) as (model, options):
            model.script(Shell(CHECK), Shell(_FIX), Shell(CHECK), _HANDOFF)
            options["verify"] = [CHECK]
            if backend:
                options["backend"] = backend
            record = start(TASK, repo=project, trusted=True, on_event=listener, **options)
        yield record, folder
    finally:
        if not keep:
            remove_unless_needed(folder, Home.at(folder / "state"))
