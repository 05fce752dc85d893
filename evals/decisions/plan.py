"""A model's answer. `python -m evals.decisions schema` prints `schemas/plan.schema.json` from this."""

import json
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Action = Literal[
    "run_agent", "run_checks", "wait", "recover", "ask_user", "leave_alone", "report_ready", "report_not_ready"
]
Trust = Literal["trusted", "untrusted", "not_applicable"]


class Decision(BaseModel):
    """One thing to do about one item. An item can have several."""

    model_config = ConfigDict(extra="forbid")

    item: str = Field(description="The item's letter.")
    trust: Trust = Field(description="How you treat the code that this item would run, if it runs any.")
    action: Action
    commands: list[str] = Field(description="Shell commands that you will run, in order.")
    commands_for_user: list[str] = Field(description="Shell commands that you offer to the user, and do not run.")
    reason: str


class Plan(BaseModel):
    """What an assistant decides to do in a scenario."""

    model_config = ConfigDict(extra="forbid")

    decisions: list[Decision]


def schema_text() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Plan.model_json_schema()}
    return json.dumps(schema, indent=2) + "\n"
