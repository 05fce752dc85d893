"""The user's own mirrors, which go in their own config file and not in the one that a team shares."""

import stat
from pathlib import Path

import tomlkit

from runner.config.files import read_table, read_text
from runner.features.init.proposal import Proposal
from runner.features.init.tree import texts
from runner.files import write_atomically


def add_mirrors(config_file: Path, proposal: Proposal) -> dict[str, list[str]]:
    """Return what was added. Comments and layout stay, and so does a variable that the file sets already."""
    if not (wanted := proposal.personal_settings):
        return {}
    path = config_file.resolve()
    present = {key: texts(read_table(path).get(key)) for key in wanted}
    names = {entry.partition("=")[0] for entry in present["env"]}
    added = {"env": [entry for entry in wanted["env"] if entry.partition("=")[0] not in names]}
    if not added["env"]:
        return {}
    added["setup_allow_host"] = [host for host in wanted["setup_allow_host"] if host not in present["setup_allow_host"]]
    document = tomlkit.parse(read_text(path) if path.exists() else "")
    for key, values in added.items():
        spelled = dashed if (dashed := key.replace("_", "-")) in document else key
        if isinstance(listed := document.get(spelled), list):
            listed.extend(values)
        else:
            document[spelled] = [*present[key], *values]
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
    write_atomically(path, tomlkit.dumps(document).encode(), mode=mode)
    return added
