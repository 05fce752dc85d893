"""What a run with no account needs: a small repository, and state that is not the user's."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from runner.agents.codex.credentials import TOKEN_URL_VARIABLE
from runner.agents.codex.host import bundled_package
from runner.agents.codex.locate import in_package
from runner.api import Options
from runner.features.demo.account import MadeUpAccount
from runner.features.demo.model import ScriptedModel
from runner.files import remove_tree
from runner.store.home import Home
from runner.workspace.git import Git
from runner.workspace.source import Source


def commit_folder(folder: Path, message: str) -> Path:
    """Make a repository of the files that are there."""
    identity = Source(kind="scratch", user_name="Demo", user_email="demo@example.com").identity
    git = Git(folder, env=identity)
    git.run("init", "--quiet", "--initial-branch=main")
    git.run("add", "--all")
    git.run("commit", "--quiet", f"--message={message}")
    return folder


def remove_unless_needed(folder: Path, home: Home) -> None:
    """A run that is still open may own a sandbox or a login, and `runner recover` needs its files."""
    if not home.open_run_ids():
        remove_tree(folder)


@contextlib.contextmanager
def made_up_user(folder: Path, kind: type[ScriptedModel] = ScriptedModel) -> Iterator[tuple[ScriptedModel, Options]]:
    """Until the block ends, this process has its state, its login and its model in ``folder``, and no settings."""
    with MadeUpAccount() as account, kind(account=account) as model:
        account.log_in(folder / "codex")
        options = Options(model_url=model.url)
        if package := bundled_package():  # the scripts are written for this version's tools
            options["codex"] = in_package(package).program
        before = dict(os.environ)
        for name in before:
            if name.startswith("RUNNER_"):
                del os.environ[name]
        os.environ.update({"RUNNER_HOME": str(folder / "state"), "CODEX_HOME": str(folder / "codex")})
        os.environ[TOKEN_URL_VARIABLE] = account.token_url
        try:
            yield model, options
        finally:
            os.environ.clear()
            os.environ.update(before)
