"""Moving logs from the private spool into `run_dir`, without any credential."""

import os
from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

from runner.credentials.secrets import Secrets
from runner.files import replacing, write_atomically
from runner.pipeline.context import Run
from runner.workspace.stored_result import PATCH_FILE


def log_with_secret(run: Run) -> str | None:
    for path in (*sorted(run.paths.spool.iterdir()), run.paths.private / "turn.json"):
        with path.open("rb") as stream:
            if run.secrets.found_in_stream(stream):
                return "the agent's last message" if path.name == "turn.json" else f"{path.name}, which is now redacted"
    return None


def publish(run: Run) -> None:
    for name in os.listdir(run.paths.spool):
        with run.log(name).open("rb") as raw, replacing(run.paths.evidence / name, sync=False) as clean:
            clean.writelines(
                _redacted_patch(raw, run.secrets) if name == PATCH_FILE else run.secrets.redacted_chunks(raw)
            )
    if handoff := run.record.handoff:
        text = handoff.model_dump_json(indent=2, context=run.secrets)
        write_atomically(run.paths.evidence / "handoff.json", text.encode(), sync=False)


def _redacted_patch(patch: BinaryIO, secrets: Secrets) -> Iterator[bytes]:
    """A file's header is its path, which keeps a word that the user passed in as a secret."""
    in_header = False

    def is_header(line: bytes) -> bool:
        nonlocal in_header
        in_header = line.startswith(b"diff --git ") or (in_header and not line.startswith((b"@@", b"GIT binary")))
        return in_header

    login = secrets.login_only()
    for header, lines in groupby(patch, is_header):
        yield (login if header else secrets).redact(b"".join(lines))
