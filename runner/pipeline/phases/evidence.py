"""Phase: moving logs from the private spool into `run_dir`, without any credential."""

import os
import re
from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

from runner.credentials.secrets import Secrets
from runner.files import private_folder, replacing, write_atomically
from runner.models import Handoff
from runner.pipeline.context import Context
from runner.workspace.saving.stored_result import PATCH_FILE

_SETUP_LOG = re.compile(r"([\w-]+-)?setup-\d+\.log")


def log_with_secret(context: Context) -> str | None:
    logs = {path: f"{path.name} (now redacted)" for path in sorted(context.paths.spool.iterdir())}
    if context.paths.last_turn.exists():
        logs[context.paths.last_turn] = "the agent's last message"
    # Set-up was given its secrets, so they have not leaked into its own logs. They are redacted there all the same.
    login = context.secrets.login_only(apart_from=context.plan.setup_secrets.searched)
    for path, name in logs.items():
        with path.open("rb") as stream:
            if (login if _SETUP_LOG.fullmatch(path.name) else context.secrets).found_in_stream(stream):
                return name
    return None


def publish(context: Context, handoff: Handoff | None) -> None:
    for name in os.listdir(context.paths.spool):
        with context.log(name).open("rb") as raw, replacing(context.paths.evidence / name, sync=False) as clean:
            clean.writelines(
                _redacted_patch(raw, context.secrets) if name == PATCH_FILE else context.secrets.redacted_chunks(raw)
            )
    if context.plan.keeps_hidden_output:
        _keep_hidden_output(context)
    if handoff:
        text = handoff.model_dump_json(indent=2, context=context.secrets)
        write_atomically(context.paths.evidence / "handoff.json", text.encode(), sync=False)


def _keep_hidden_output(context: Context) -> None:
    for log in context.paths.hidden_spool.glob("*.log"):
        kept = private_folder(context.paths.hidden_output) / log.name
        with log.open("rb") as raw, replacing(kept, sync=False) as clean:
            clean.writelines(context.secrets.redacted_chunks(raw))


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
