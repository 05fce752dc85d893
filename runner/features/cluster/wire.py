"""What passes between this machine and a worker: JSON and plain bytes, and no disk is shared."""

import json
import re
from typing import Annotated, Any

from pydantic import Field

from runner.models import Model, RunRecord
from runner.preflight.plan import Plan
from runner.preflight.request import SAVED_FLAGS_FILE
from runner.runs.events import EVENTS_FILE
from runner.units import MIB

CHUNK = 8 * MIB
PACK = "objects.pack"
HEARTBEAT_S = 20

Commit = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]


class Order(Model):
    plan: Plan
    lease: str | None = Field(repr=False)
    """An `auth.json` with no refresh token."""
    repository: str
    """The name of this batch's copy on a node."""
    shallow: str | None


class Ending(Model):
    record: RunRecord
    head: Commit | None
    other_refs: dict[str, Commit]
    left_in: str | None
    """The worker's state folder, if something of the run has to stay there."""


def frame(kind: str, payload: bytes = b"", **fields: str) -> bytes:
    return json.dumps({"kind": kind, **fields}).encode() + b"\n" + payload


def unframe(data: bytes) -> tuple[dict[str, Any], bytes]:
    header, _, payload = data.partition(b"\n")
    return dict(json.loads(header)), payload


def is_log(name: str) -> bool:
    """Whether a file of the evidence is taken from a worker. The rest is made again from the commits."""
    is_plain = re.fullmatch(r"[a-z][a-z0-9-]{0,80}\.(log|jsonl|json|md|txt)", name)
    return bool(is_plain) and name not in ("record.json", "journal.jsonl", SAVED_FLAGS_FILE, EVENTS_FILE)
