"""Blank files to lay over those credential files that lie inside a mounted toolchain.

A version manager's installations are mounted whole, and so is all of /usr.
"""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.sandbox.protocol import Mount

_INSTALLATIONS = (
    *(".", "installs/*/*", "installs/maven/*/*", "installs/gradle/*/*", "versions/*", "tools/image/*/*"),
    *("opt/maven", "share/gradle*", "Cellar/maven/*/libexec", "Cellar/gradle/*/libexec"),
)
_IN_AN_INSTALLATION = (
    *("etc/npmrc", "pip.conf", ".condarc", "gradle.properties", "init.d/*.gradle", "init.d/*.gradle.kts"),
    *("conf/settings.xml", "conf/management/jmxremote.password"),
)
# A private plugin can be cloned from an address with a token in it.
_PLUGIN_CLONES = "plugins/*/.git/config"


def blanks(roots: Iterable[Path], mounts: Sequence[Mount]) -> dict[str, str]:
    """Their content, by their paths in the guest."""
    found = {Path(os.path.realpath(path)) for root in roots for path in _candidates(root) if os.path.isfile(path)}
    return {
        str(mount.target / path.relative_to(mount.source)): "<settings/>\n" if path.suffix == ".xml" else ""
        for path in sorted(found)
        for mount in mounts
        if path.is_relative_to(mount.source)
    }


def _candidates(root: Path) -> Iterator[Path]:
    yield from _matches(root, _PLUGIN_CLONES)
    for installation in (folder for pattern in _INSTALLATIONS for folder in _matches(root, pattern)):
        for pattern in _IN_AN_INSTALLATION:
            yield from _matches(installation, pattern)


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    return (folder / name for name in glob.iglob(pattern, root_dir=folder))
