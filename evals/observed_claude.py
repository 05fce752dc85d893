"""Claude Code for the boundary matrix. It is not in the package, since its scripted model is not."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from evals.programs import pinned
from evals.rig import ANTHROPIC_KEY
from evals.scripted import ModelForAnyAgent
from runner.agents.claude.host import config_folder
from runner.api import Options
from runner.features.demo.model import ScriptedModel
from runner.features.demo.observed_agent import ObservedAgent
from runner.features.demo.stage import made_up_user

_LOGIN = ".credentials.json"


@contextlib.contextmanager
def _made_up_user(folder: Path) -> Iterator[tuple[ScriptedModel, Options]]:
    with made_up_user(folder, ModelForAnyAgent) as (model, _):  # which also puts the variables back
        assert isinstance(model, ModelForAnyAgent)
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "CLAUDE")):
                del os.environ[name]
        os.environ.update(CLAUDE_CONFIG_DIR=str(folder / "claude"), ANTHROPIC_API_KEY=ANTHROPIC_KEY)
        yield model, Options(claude=pinned("claude"), model_url=model.anthropic_url)


def _login_state() -> tuple[int, int] | None:
    """A subscription's login is never read, not even here."""
    login = config_folder() / _LOGIN
    return (login.stat().st_ino, login.stat().st_ctime_ns) if login.exists() else None


CLAUDE = ObservedAgent(
    name="claude",
    host_home=config_folder,
    private_files=(_LOGIN, "settings.json", "history.jsonl", "CLAUDE.md"),
    secret_pattern="sk-an[t]-",
    login_state=_login_state,
    made_up_user=_made_up_user,
)
