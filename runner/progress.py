"""What a run tells its caller while it works."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

EventKind = Literal["opened", "phase", "waiting", "command", "warning", "ended"]


@dataclass(frozen=True)
class Event:
    """One piece of progress. More kinds may come, so pass over those that you do not know.

    ``opened``: preflight passed and the run exists. ``phase``: ``text`` names the phase that begins.
    ``waiting``: it says what for. ``command``: the guest starts this command. ``warning``: it joins the record.
    ``ended``: one of several candidates has, and ``text`` is its outcome.
    ``text`` can come from the guest, so treat it as data.
    """

    run_id: str
    kind: EventKind
    text: str = ""


Listener = Callable[[Event], None]
