"""The host's time zone, in a form that means the same in a guest."""

import os
from collections.abc import Mapping

_UTC = ("UTC", "Etc/UTC")


def host_time_zone(environment: Mapping[str, str] = os.environ) -> str | None:
    """A value for `TZ`, or ``None`` where a guest needs none. A file is given by its zone's name."""
    chosen = environment.get("TZ")
    path = "/etc/localtime" if chosen is None else chosen.removeprefix(":")
    if not path.startswith("/"):
        return chosen
    _, is_named, name = os.path.realpath(path).partition("/zoneinfo/")
    return name if is_named and not (chosen is None and name in _UTC) else None
