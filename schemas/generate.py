"""Write the published schemas, from the models, into the folder that is named. `make schemas` runs this."""

import json
import sys
from pathlib import Path
from typing import Any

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


if __name__ == "__main__":
    for name, text in published().items():
        Path(sys.argv[1], name).write_text(text)
