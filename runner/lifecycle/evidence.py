"""Moving logs from the private spool into `run_dir`, without any credential."""

import os

from runner.files import replacing
from runner.lifecycle.context import Run


def log_with_secret(run: Run) -> str | None:
    for path in (*sorted(run.paths.spool.iterdir()), run.paths.private / "turn.json"):
        with path.open("rb") as stream:
            if run.secrets.found_in_stream(stream):
                return "the agent's last message" if path.name == "turn.json" else f"{path.name}, which is now redacted"
    return None


def publish(run: Run) -> None:
    for name in os.listdir(run.paths.spool):
        with run.log(name).open("rb") as raw, replacing(run.paths.evidence / name, sync=False) as clean:
            clean.writelines(run.secrets.redacted_chunks(raw))
