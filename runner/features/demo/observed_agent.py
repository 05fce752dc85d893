"""What the boundary matrix must know of the agent whose commands it observes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from runner.agents.codex.host import codex_home
from runner.api import Options
from runner.config.agents import AgentName
from runner.features.demo.model import ScriptedModel
from runner.features.demo.stage import made_up_user


@dataclass(frozen=True)
class ObservedAgent:
    name: AgentName
    host_home: Callable[[], Path]
    private_files: Sequence[str]
    """What its home on the host holds, and no guest may get."""
    secret_pattern: str
    """How its credentials begin, for grep. Brackets keep the pattern from finding itself."""
    login_state: Callable[[], object]
    """Changes when the login on the host does."""
    made_up_user: Callable[[Path], AbstractContextManager[tuple[ScriptedModel, Options]]]


def _codex_login() -> bytes | None:
    login = codex_home() / "auth.json"
    return login.read_bytes() if login.is_file() else None


CODEX = ObservedAgent(
    name="codex",
    host_home=codex_home,
    private_files=("config.toml", "history.jsonl", "AGENTS.md", "rules/default.rules"),
    secret_pattern="eyJhbGci[O]i",  # any JWT
    login_state=_codex_login,
    made_up_user=made_up_user,
)
