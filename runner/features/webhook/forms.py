"""The form of each value in a request, as JSON Schema. The OpenAPI document shows the schema that the server checks."""

import copy
import re
from collections.abc import Iterable
from typing import Annotated, Any

from jsonschema import Draft202012Validator
from pydantic import BeforeValidator, Field, FiniteFloat, GetCoreSchemaHandler, WithJsonSchema
from pydantic_core import CoreSchema, core_schema

from runner.config.invalid import InvalidValue
from runner.config.task import TASK_LIMIT
from runner.snippets.languages import LANGUAGES
from runner.snippets.run import CODE_LIMIT, TASK_ID_LIMIT
from runner.units import parse_duration

LONGEST_WAIT_S = 3600
_SHORTEST_TIMEOUT_S = 0.001

# What `str.strip` takes off. It is spelled out, since `\s` means something else in each dialect of patterns.
# The escapes stay in the pattern: tools that read the document as YAML refuse a raw control character.
_SPACES = r"\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_GAP = f"[{_SPACES}]*"
_NUMBER = r"\d+(\.\d+)?"
_DURATION = f"{_NUMBER}{_GAP}|({_NUMBER}{_GAP}([Mm][Ss]|[SsMmHhDd]){_GAP})+"
_JSON_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([Ee][+-]?[0-9]+)?")
# Controls, odd spaces, marks of direction and private use. Unicode has more, and each of its versions has others.
_UNPRINTABLE = r"\x00-\x1f\x7f-\xa0\xad\u1680\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ue000-\uf8ff\ufeff"


class _Form:
    """In an `Annotated` type, it checks a value against ``schema`` and puts that in the document.

    ``checked_later`` is for the document alone. The library refuses those values, with error codes of its own.
    """

    def __init__(self, schema: dict[str, Any], wanted: str, checked_later: dict[str, Any] | None = None) -> None:
        self._validator = Draft202012Validator(schema)
        self._wanted = wanted
        self._shown = schema | (checked_later or {})

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._checked, handler(source))

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        return copy.deepcopy(self._shown)

    def _checked(self, value: Any) -> Any:
        if not self._validator.is_valid(value):
            raise ValueError(f"it must be {self._wanted}")
        return value


def _in_any_case(words: Iterable[str]) -> str:
    """A schema's pattern takes no flags."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", "|".join(words))


def _seconds_to_wait(value: bool | float | str) -> float:
    word = str(value).strip().lower()
    if word in ("true", "false"):
        return LONGEST_WAIT_S if word == "true" else 0
    try:
        return min(_seconds(value), LONGEST_WAIT_S)
    except InvalidValue:  # its form is right, so it is only very long
        return LONGEST_WAIT_S


def _seconds_to_run(value: float | str) -> float:
    return max(_seconds(value), _SHORTEST_TIMEOUT_S)


def _seconds(value: float | str) -> float:
    return parse_duration(value) if isinstance(value, str) else value


def _number_if_one(value: object) -> object:
    """A query has only text."""
    return float(value) if isinstance(value, str) and _JSON_NUMBER.fullmatch(value) else value


_TASK = _Form(
    {"type": "string", "not": {"pattern": r"\x00"}},
    "text with no NUL character",
    checked_later={"minLength": 1, "maxLength": TASK_LIMIT, "pattern": f"[^{_SPACES}]"},
)
_WAIT = _Form(
    {
        "type": ["boolean", "number", "string"],
        "minimum": 0,
        "pattern": f"^{_GAP}(({_in_any_case(['true', 'false'])}){_GAP}|{_DURATION})$",
        "examples": [True, 90, "10m"],
    },
    "true, false, or a time such as 90, 45s, 10m or 1h30m",
)
_TIMEOUT = _Form(
    {
        "type": ["number", "string"],
        "exclusiveMinimum": 0,
        "pattern": f"^{_GAP}({_DURATION})$",
        "not": {"type": "string", "pattern": f"^[0.SsMmHhDd{_SPACES}]*$"},
    },
    "a time above 0, such as 90, 45s, 10m or 1h30m",
)
LANGUAGE_NAMES = [name for language in LANGUAGES for name in (language.name, *language.aliases)]

Task = Annotated[str, _TASK]
Wait = Annotated[FiniteFloat, BeforeValidator(_seconds_to_wait), _WAIT]
WaitInQuery = Annotated[Wait, BeforeValidator(_number_if_one)]
Timeout = Annotated[FiniteFloat, BeforeValidator(_seconds_to_run), _TIMEOUT]

# The library checks these three, by the same limits and names.
Code = Annotated[str, WithJsonSchema({"type": "string", "maxLength": CODE_LIMIT})]
Language = Annotated[
    str, Field(max_length=40), WithJsonSchema({"type": "string", "pattern": f"^({_in_any_case(LANGUAGE_NAMES)})$"})
]
TaskId = Annotated[
    str,
    WithJsonSchema(
        {"type": "string", "minLength": 1, "maxLength": TASK_ID_LIMIT, "not": {"pattern": f"[{_UNPRINTABLE}]"}}
    ),
]
