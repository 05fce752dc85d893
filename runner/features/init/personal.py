"""The user's own mirrors, which go in their own config file and not in the one that a team shares."""

import errno
import stat
from pathlib import Path

import tomlkit

from runner.config.files import read_table, read_text
from runner.config.settings import Settings
from runner.config.validation import validated
from runner.features.init.tree import texts
from runner.files import write_atomically

_OLDER_NAMES = {"UV_INDEX_URL": "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL": "UV_INDEX"}


def configured_variables(config_file: Path) -> frozenset[str]:
    """The names, in capitals, since npm takes either case. An invalid file is refused here, before anything changes."""
    values = validated(Settings, read_table(config_file), config_file, config_file.parent)
    names = (entry.partition("=")[0].upper() for key in ("env", "setup_env") for entry in values.get(key, []))
    return frozenset(_OLDER_NAMES.get(name, name) for name in names)


def add_settings(config_file: Path, settings: dict[str, list[str]]) -> None:
    """Extend the file's lists. Comments and layout stay."""
    if not settings:
        return
    path = config_file.resolve()
    present = read_table(path)
    document = tomlkit.parse(read_text(path) if path.exists() else "")
    for key, values in settings.items():
        old = texts(present.get(key))
        new = [value for value in values if value not in old]
        spelled = dashed if (dashed := key.replace("_", "-")) in document else key
        if isinstance(listed := document.get(spelled), list):
            listed.extend(new)
        else:
            document[spelled] = [*old, *new]
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
    if not mode & stat.S_IWUSR:  # which would not stop a rename
        raise PermissionError(errno.EACCES, "It is read-only")
    write_atomically(path, tomlkit.dumps(document).encode(), mode=mode)
