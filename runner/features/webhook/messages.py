"""What a request may say, and the answers that are not a run's record."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from runner.outcomes import Outcome
from runner.units import parse_duration

LONGEST_WAIT_S = 3600


def _seconds_to_wait(value: object) -> float:
    word = str(value).lower()
    if word in ("true", "false"):
        return LONGEST_WAIT_S if word == "true" else 0
    return min(parse_duration(value), LONGEST_WAIT_S)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


Text = Annotated[str, AfterValidator(_without_nul)]
Wait = Annotated[float, BeforeValidator(_seconds_to_wait), WithJsonSchema({"type": ["boolean", "number", "string"]})]
Timeout = Annotated[float, Field(gt=0), BeforeValidator(parse_duration), WithJsonSchema({"type": ["number", "string"]})]


class _Strict(BaseModel):
    # A field that was passed over in silence would let its sender believe that it had taken effect.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class TaskRequest(_Strict):
    """Everything else about the run was fixed when the server started."""

    task: Text
    wait: Wait = 0
    """`true`, or a time such as 90 or "10m": answer when the run has ended, or with 202 after that time."""


class ExecRequest(_Strict):
    code: str
    language: Annotated[str, Field(max_length=40)] = "python"
    task_id: str | None = None
    """Your own name for it, under which it is logged."""
    timeout: Timeout | None = None
    """At most the server's `--exec-timeout`, which is the default."""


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
