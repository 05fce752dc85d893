"""Blank files to lay over those credential files that lie inside a mounted toolchain.

A version manager's installations are mounted whole, and so is all of /usr.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.sandbox.protocol import Mount

_INSTALLATIONS = (
    *(".", "installs/*/*", "installs/maven/*/*", "installs/gradle/*/*", "versions/*", "tools/image/*/*"),
    *("opt/maven", "share/gradle*", "Cellar/maven/*/libexec", "Cellar/gradle/*/libexec"),
)
_IN_AN_INSTALLATION = (
    *("etc/npmrc", "pip.conf", ".condarc", "gradle.properties", "init.d/*.gradle", "init.d/*.gradle.kts"),
    *("conf/settings.xml", "conf/management/jmxremote.password", "jre/lib/management/jmxremote.password"),
    "conda-meta/state",  # what `conda env config vars set` has stored
)
# A private plugin can be cloned from an address with a token in it.
_PLUGIN_CLONES = "plugins/*/.git/config"
_SYSTEM = "/usr"
# Their programs cannot read an empty file.
_BLANK_BY_ENDING = {".xml": "<settings/>\n", "state": "{}\n"}
_SIGN_OF_A_CREDENTIAL = re.compile(rb"(?i)auth|passw|token|secret|key|://\S*[@?]|[\w-]{24}")


def blanks(roots: Iterable[Path], mounts: Sequence[Mount]) -> dict[str, str]:
    """Their content, by their paths in the guest."""
    found = {Path(os.path.realpath(path)) for root in roots for path in _candidates(root) if os.path.isfile(path)}
    return {
        str(mount.target / path.relative_to(mount.source)): _BLANK_BY_ENDING.get(path.suffix or path.name, "")
        for path in sorted(filter(_may_hold_a_credential, found))
        for mount in mounts
        if path.is_relative_to(mount.source)
    }


def _may_hold_a_credential(path: Path) -> bool:
    """A file for the whole machine tends to name only its mirror, which a guest needs too."""
    if path.name != "npmrc" or not path.is_relative_to(_SYSTEM) or not os.access(path, os.R_OK):
        return True
    return bool(_SIGN_OF_A_CREDENTIAL.search(path.read_bytes()))


def _candidates(root: Path) -> Iterator[Path]:
    yield from _matches(root, _PLUGIN_CLONES)
    for installation in (folder for pattern in _INSTALLATIONS for folder in _matches(root, pattern)):
        for pattern in _IN_AN_INSTALLATION:
            yield from _matches(installation, pattern)


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    return (folder / name for name in glob.iglob(pattern, root_dir=folder))
