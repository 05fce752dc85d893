"""The OpenAPI document, with the bounds that this server was started with."""

import copy
from typing import Any

from runner.features.webhook.service import Bounds
from runner.units import format_size


def with_bounds(general: dict[str, Any], bounds: Bounds) -> dict[str, Any]:
    document = copy.deepcopy(general)
    schemas = document["components"]["schemas"]
    # A character takes a byte at least.
    for text in (schemas["TaskRequest"]["properties"]["task"], schemas["ExecRequest"]["properties"]["code"]):
        text["maxLength"] = min(text["maxLength"], bounds.max_body)
    timeout, _null = schemas["ExecRequest"]["properties"]["timeout"]["anyOf"]
    timeout["maximum"] = bounds.exec_timeout
    for methods in document["paths"].values():
        for operation in methods.values():
            if "requestBody" in operation:
                operation["requestBody"]["description"] = (
                    f"It is read as JSON whatever its Content-Type. Above {format_size(bounds.max_body)}"
                    f" ({bounds.max_body} bytes), the answer is 413."
                )
    return document
