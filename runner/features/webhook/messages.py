"""What a request may say, and the answers that are not a run's record."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from runner.features.webhook import forms
from runner.outcomes import Outcome

WAIT_HELP = (
    "`true`, or a time such as 90 (seconds), `10m` or `1h30m`: answer when the run has ended, or after that time."
    " Any time above an hour counts as an hour, as `true` does. Digits of any script are read."
)


class _Strict(BaseModel):
    # A field that was passed over in silence would let its sender believe that it had taken effect.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class TaskRequest(_Strict):
    """Everything else about the run was fixed when the server started."""

    task: forms.Task
    """What the agent should do. It must not be blank, or hold a NUL character."""
    wait: forms.Wait = Field(0, description=WAIT_HELP)


class ExecRequest(_Strict):
    code: forms.Code
    """Its `maxLength` counts bytes of UTF-8. It must not hold half of a surrogate pair."""
    language: forms.Language = Field("python", description=f"In any case: {', '.join(forms.LANGUAGE_NAMES)}.")
    task_id: forms.TaskId | None = None
    """Your own name to log it under. Of Unicode's categories C and Z, it may hold only the plain space."""
    timeout: forms.Timeout | None = None
    """Seconds, or a time such as `10s`. The `maximum` holds for a text too. It is `--exec-timeout`, and the default."""


class Waiting(_Strict):
    """A task that has no run: not yet, or never, since it was cancelled or refused first."""

    id: str
    state: Literal["queued", "finished"]
    outcome: Outcome | None
    reason: str | None
    waiting_for: str | None
    """Why the queue is held."""
    created_at: datetime


class Problem(_Strict):
    code: str
    message: str
    fix: str


class Failure(_Strict):
    error: Problem
