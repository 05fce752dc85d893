"""The handoff's form: the schema that the agent is given, and the host's own validation of the answer."""

import json
import re
from collections.abc import Callable
from typing import Any

from runner.models import Handoff
from runner.shipped import shipped
from runner.text import storable
from runner.units import MIB, format_size

HANDOFF_LIMIT = MIB
_FENCED = re.compile(r"(`{3,}|~{3,})[\w-]*[ \t]*\r?\n(.*?)\s*\1", re.DOTALL)


class InvalidHandoff(Exception):
    """``problem`` says what is wrong, in words that the agent can act on too. ``excerpt`` is the agent's own text."""

    def __init__(self, problem: str, excerpt: str | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.excerpt = excerpt

    def describe(self, quote: Callable[[str], str]) -> str:
        return self.problem if self.excerpt is None else f"{self.problem}: {quote(self.excerpt)}"


def schema_for(run_id: str) -> dict[str, Any]:
    """What the agent is asked for. A strict schema has no optional field, though the host accepts a missing title."""
    schema = _published(run_id)
    del schema["properties"]["title"]["default"]
    return schema | {"required": list(schema["properties"])}


def _published(run_id: str) -> dict[str, Any]:
    """The published schema, with the run's id pinned."""
    schema: dict[str, Any] = json.loads(shipped("schemas/handoff.schema.json").read_bytes())
    del schema["$schema"]
    schema["properties"]["run_id"]["enum"] = [run_id]
    return schema


def parse_handoff(message: str | None, run_id: str, name: str = "the final message") -> tuple[Handoff, list[str]]:
    """The handoff and any warnings. An agent may check neither the schema nor its answer."""
    import jsonschema

    if not message or not (text := message.strip()):
        raise InvalidHandoff("the turn ended without a final message")
    if len(text.encode(errors="replace")) > HANDOFF_LIMIT:
        raise InvalidHandoff(f"{name} is larger than {format_size(HANDOFF_LIMIT)}")
    fenced = _FENCED.fullmatch(text)
    try:
        document = json.loads(fenced[2] if fenced else text)
    except (ValueError, RecursionError):
        raise InvalidHandoff(f"{name} is not JSON", text) from None
    errors = jsonschema.Draft202012Validator(_published(run_id)).iter_errors(document)
    if error := jsonschema.exceptions.best_match(errors):
        if error.json_path == "$.run_id":
            raise InvalidHandoff("the handoff is for another run", str(error.instance))
        raise InvalidHandoff(f"the handoff breaks its schema at {error.json_path}", error.message)
    warnings = ["the handoff came in a code fence, which was stripped"] if fenced else []
    return Handoff(**_without_surrogates(document)), warnings


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_surrogates(item) for item in value]
    return storable(value) if isinstance(value, str) else value
