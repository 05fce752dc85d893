"""The published schemas."""

import json

from evals.rig import ROOT
from tests.released.surface import shapes

_WRITTEN_BY_USER = {"config": True, "plan": True, "handoff": True, "run": False}


def facts(rig):
    for name, written_by_user in _WRITTEN_BY_USER.items():
        schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
        yield from shapes.of_schema(schema, schema, name, written_by_user=written_by_user)
