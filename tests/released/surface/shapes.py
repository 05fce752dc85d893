"""The fields of a JSON value, and those that a JSON schema describes."""

import json

from evals.rig import ROOT

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_RECORD_FIELDS = json.loads((ROOT / "schemas/run.schema.json").read_text())["properties"].keys()


def of_value(value, place):
    """A null shows only that its field is there. A run's record is described once, wherever it stands."""
    if isinstance(value, dict) and value.keys() >= _RECORD_FIELDS:
        yield f"{place} is a record"
        place = "record"
    if value is not None:
        yield f"{place} is {_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{place}.{key} is there"
            yield from of_value(item, f"{place}.{key}")
    elif isinstance(value, list):
        # Whether a list of texts, such as the warnings, is empty depends on the machine.
        yield from (fact for item in value if isinstance(item, dict) for fact in of_value(item, f"{place}[]"))


def of_schema(schema, root, place, *, written_by_user):
    """What a user writes may come to take more types, but not to need more fields. What they read keeps its types."""
    forms = list(_forms(schema, root))
    types = sorted({name for form in forms for name in _listed(form.get("type", []))})
    if written_by_user:
        yield from (f"{place} takes {name}" for name in types)
    else:
        yield f"{place} is {' or '.join(types) or 'anything'}"
    for form in forms:
        values = [*form.get("enum", []), *([form["const"]] if "const" in form else [])]
        yield from (f"{place} can be {value}" for value in values)
        required = sorted(form.get("required", []))
        if written_by_user and "properties" in form:
            yield f"{place} needs {', '.join(required) or 'no field'}"
        parts = {f".{key}": part for key, part in form.get("properties", {}).items()}
        parts |= {"[]": form.get("items"), ".*": form.get("additionalProperties")}
        for suffix, part in parts.items():
            if isinstance(part, dict):
                yield from of_schema(part, root, place + suffix, written_by_user=written_by_user)


def _forms(schema, root):
    """The alternatives, with references followed, since the names of definitions are nobody's concern."""
    if "$ref" in schema:
        target = root
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        yield from _forms(target, root)
    elif alternatives := schema.get("anyOf") or schema.get("oneOf"):
        yield from (form for alternative in alternatives for form in _forms(alternative, root))
    else:
        yield schema


def _listed(value):
    return value if isinstance(value, list) else [value]
