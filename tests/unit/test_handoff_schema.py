"""The schema that the model must answer in."""

from runner.agents.handoff import schema_for


def nodes_of(node):
    if isinstance(node, dict):
        yield node
        for value in node.values():
            yield from nodes_of(value)


def test_the_handoff_schema_is_fit_for_strict_mode():
    schema = schema_for("id")
    for node in nodes_of(schema):
        assert not node.keys() & {"oneOf", "allOf", "default", "not"}
    objects = [node for node in nodes_of(schema) if node.get("type") == "object"]
    assert len(objects) == 2
    for node in objects:
        assert node["additionalProperties"] is False
        assert node["required"] == list(node["properties"])
