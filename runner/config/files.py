"""Reading config files as plain tables."""

from pathlib import Path
from typing import Any

from runner.errors import UsageError
from runner.files import decode_as_saved
from runner.units import MIB, format_size

_FILE_LIMIT = MIB


def read_text(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > _FILE_LIMIT:
            raise UsageError("bad_config", f"{path} is not a file of at most {format_size(_FILE_LIMIT)}", "replace it")
        return decode_as_saved(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError("bad_config", f"{path} cannot be read: {error.strerror}", "check its permissions") from None


def read_table(path: Path) -> dict[str, Any]:
    """A TOML file's keys, spelled with `_`. A file that does not exist has none."""
    if not path.exists():
        return {}
    import tomllib

    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError("bad_config", f"{path} is not valid TOML: {error}", "correct that line") from None
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UsageError("bad_config", f"{path} sets one key twice, with - and with _", "keep one of the two")
    return values
