"""The bearer token. There is no way to serve without one."""

import os
import re
import secrets
from pathlib import Path

from runner.errors import UsageError
from runner.files import decode_as_saved, write_atomically

TOKEN_VARIABLE = "RUNNER_SERVE_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,1024}")
_FIX = "give 16 to 1,024 ASCII characters with no space, such as those that `openssl rand -hex 32` prints"


def find_token(file: Path | None, folder: Path) -> tuple[str, Path | None]:
    """The token and the file that it is in. With none given, one is made in ``folder``, and kept for later starts."""
    given = os.environ.pop(TOKEN_VARIABLE, None)  # no child has a use for it
    if file is None and given is not None:
        return _checked(given, TOKEN_VARIABLE), None
    if file is None:
        file = folder / "token"
        if not file.exists():
            write_atomically(file, f"{secrets.token_urlsafe(32)}\n".encode())
    try:
        with file.expanduser().open("rb") as stream:
            return _checked(decode_as_saved(stream.read(4096), str(file)), str(file)), file.expanduser().absolute()
    except OSError as error:
        raise UsageError("bad_token", f"cannot read {file}: {error.strerror}", "check --token-file") from None


def _checked(text: str, source: str) -> str:
    if not _TOKEN.fullmatch(text.strip()):
        raise UsageError("bad_token", f"{source} does not hold a usable token", _FIX)
    return text.strip()
