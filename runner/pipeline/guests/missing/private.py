"""The places that the runner never advises granting, though the user is free to."""

import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from runner.errors import Refusal
from runner.preflight import grants
from runner.store.home import Home
from runner.store.places import lies_in

_SECRET_NAME = re.compile(
    r"(?i)secret|credential|passw|token|private|keyring|keystore|kubeconfig|^id_|^(auth|keys?|ssh|shadow|environment)\b"
    r"|\.(env|pem|key|p12|pfx|jks|kdbx|tfvars|tfstate)\b|(npm|net|pypi|env|conda)rc$|pgpass"
    r"|^(settings\.xml|gradle\.properties|pip\.conf)$|^\.(ssh|aws|azure|gnupg|kube|docker|codex|claude)$"
)
_SETTINGS_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR", "GNUPGHOME")
_SETTINGS_IN_HOME = ("Library", "snap")
_SHARED_BY_ALL = (
    *("/afs", "/etc", "/home", "/media", "/mnt", "/net", "/opt", "/run", "/srv", "/tmp", "/var", "/var/tmp"),
    *("/Users", "/Volumes"),
)


def is_private(path: Path, home: Home, kept_out: Sequence[Path]) -> bool:
    """``kept_out`` are more places that no guest is to see, such as the checkout."""
    if str(path) in _SHARED_BY_ALL:
        return True
    real = path.resolve()
    user_home = Path.home().resolve()
    places = [
        *kept_out,
        *(place for place in grants.hidden_places(home) if place != user_home),
        *(user_home / name for name in _SETTINGS_IN_HOME),
        *(Path(os.environ[name]) for name in _SETTINGS_VARIABLES if os.environ.get(name)),
    ]
    if any(lies_in(real, place) or lies_in(place, real) for place in places):
        return True
    for spelling in (path, real):
        names = spelling.relative_to(user_home).parts if spelling.is_relative_to(user_home) else spelling.parts
        if any(name.startswith(".") or _SECRET_NAME.search(name) for name in names):
            return True
    try:
        if not real.stat().st_mode & stat.S_IROTH or (
            real.is_dir() and any(map(_SECRET_NAME.search, os.listdir(real)))
        ):
            return True
        grants.read_only_mount(str(path), home)
    except (OSError, Refusal):
        return True
    return False
