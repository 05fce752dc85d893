"""Write the published schemas into the folder that is named, and the settings' keywords. `make schemas` runs this."""

import json
import sys
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema


class _Published(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value  # a model writes its answer in the schema's order


def published() -> dict[str, str]:
    # Reading docstrings from the source would slow every start, so the models do it only here.
    BaseModel.model_config["use_attribute_docstrings"] = True
    from runner.config.settings import Settings
    from runner.models import Handoff, RunRecord

    schemas = {
        "handoff": Handoff.model_json_schema(schema_generator=_Published),
        "run": RunRecord.model_json_schema(mode="serialization", schema_generator=_Published),
        "config": Settings.model_json_schema(schema_generator=_Published),
    }
    dialect = {"$schema": _Published.schema_dialect}
    return {f"{name}.schema.json": json.dumps(dialect | schema, indent=2) + "\n" for name, schema in schemas.items()}


_KEYWORDS = '''\
"""The settings as keyword arguments, for type checkers. `make schemas` writes this file from settings.py."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The settings of `runner.toml`. A duration is seconds, or text such as ``"10m"``."""

'''


def keywords() -> str:
    from runner.config.settings import DECLARATIONS, Settings

    fields = {key: field for key, field in Settings.model_fields.items() if DECLARATIONS[key].commands}
    return _KEYWORDS + "".join(f"    {key}: {_accepted(fields[key].annotation, DECLARATIONS[key])}\n" for key in fields)


def _accepted(annotation: Any, declared: Any) -> str:
    """The type that a caller may pass, which is wider than the one that is stored."""
    origin = get_origin(annotation)
    if origin is Literal:
        return f"Literal{json.dumps(get_args(annotation))}"
    if origin:
        inner, *_ = get_args(annotation)  # of a list, an `Annotated` or an `X | None`
        return f"Sequence[{_accepted(inner, declared)}]" if origin is list else _accepted(inner, declared)
    if issubclass(annotation, BaseModel):
        return "str | Mapping[str, object]"
    if declared.is_path:
        return "StrPath"
    return f"{annotation.__name__} | str" if declared.metavar in ("TIME", "SIZE") else str(annotation.__name__)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, text in published().items():
        (folder / name).write_text(text)
    (folder.parent / "runner/config/keywords.py").write_text(keywords())
