"""Reading stored runs as they stand now.

`load_record` is the way to read one. The plain JSON beneath it is for `ls` and `show`, which import no model.
"""

import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from runner.errors import RunnerError
from runner.files import write_atomically
from runner.outcomes import State
from runner.store.home import Home, RunPaths
from runner.store.journal import Journal, check_format
from runner.store.liveness import is_held
from runner.text import storable

if TYPE_CHECKING:
    from runner.models import RunRecord

Document = dict[str, Any]
_NEEDED = {"id": str, "state": str, "task": str, "created_at": str, "auth": dict, "sandboxes": list, "next": list}


def is_live(paths: RunPaths) -> bool:
    return is_held(paths.evidence)


def load_record(paths: RunPaths) -> "RunRecord":
    """The record. A run whose owner has died is shown as interrupted."""
    from runner.models import RunRecord

    document = read_record(paths) | {"run_dir": storable(str(paths.evidence))}  # the state folder may have moved
    try:
        return RunRecord(**document)
    except ValueError:
        fix = f"remove {paths.record}, so that the journal stands in for it"
        raise RunnerError("damaged_run", f"the record of run {paths.id} holds an impossible value", fix) from None


def read_record(paths: RunPaths) -> Document:
    """`load_record`, as plain JSON."""
    record = _stored(paths)
    if record["state"] == State.RUNNING and not is_live(paths):
        # The owner may have finished between the two looks.
        record = _stored(paths)
        if record["state"] == State.RUNNING:
            record |= {"state": State.INTERRUPTED.value, "waiting_for": None, "next": [f"runner recover {paths.id}"]}
    return record


def write_record(paths: RunPaths, record: Document) -> None:
    # The journal can rebuild this file, so only a version that is meant to last is synced, and laid out for reading.
    lasting = record["state"] != State.RUNNING
    write_atomically(paths.record, json.dumps(record, indent=2 if lasting else None).encode(), sync=lasting)


def read_all(home: Home) -> Iterator[Document | RunnerError]:
    """Every run's record, or what is wrong with it."""
    for run_id in home.run_ids():
        try:
            yield read_record(home.run(run_id))
        except RunnerError as error:
            if error.code != "not_opened":
                yield error


def last_activity(paths: RunPaths) -> float | None:
    """When the runner or the guest last wrote anything, in wall time."""
    times = []
    for folder in (paths.spool, paths.evidence):
        try:
            times += [entry.stat().st_mtime for entry in os.scandir(folder)]
        except FileNotFoundError:
            continue
    return max(times, default=None)


def _stored(paths: RunPaths) -> Document:
    try:
        record = json.loads(paths.record.read_bytes())
    except (OSError, ValueError):
        record = None
    if isinstance(record, dict):
        check_format(record, paths.record)
    if not _is_whole(record):
        record = Journal.read(paths.journal).written["record"]
    if _is_whole(record):
        return dict(record)
    if paths.private.is_dir() and not paths.record.exists():
        raise RunnerError("not_opened", f"run {paths.id} has not begun", f"runner recover {paths.id}")
    raise RunnerError(
        "damaged_run", f"neither the record nor the journal of run {paths.id} can be read", f"look in {paths.evidence}"
    )


def _is_whole(record: object) -> bool:
    return isinstance(record, dict) and all(isinstance(record.get(key), kind) for key, kind in _NEEDED.items())
