"""Adding the hosts that were blocked during set-up to `runner.toml`."""

import stat
from collections.abc import Sequence
from pathlib import Path

from runner.agents import registry
from runner.config.layers import REPOSITORY_FILE, Layers
from runner.egress.rules import HostRule, is_loopback, split_authority
from runner.files import decode_as_saved, write_atomically
from runner.models import RunRecord
from runner.outcomes import Outcome
from runner.preflight.mirrors import with_users_mirrors
from runner.preflight.project import Project
from runner.store import trust
from runner.store.home import Home

_KEY = "setup_allow_host"


def blocked_hosts(record: RunRecord) -> list[str]:
    """Those that would be new rules. The token endpoint can never be one."""
    if record.outcome is not Outcome.SETUP_FAILED:
        return []
    token_url = registry.load(record.agent).credentials.token_url()
    hosts = [host for host in record.network.blocked if not token_url or host != str(HostRule.for_url(token_url))]
    rules = (host if is_loopback(split_authority(host)[0]) else host.removesuffix(":443") for host in hosts)
    return [rule for rule in rules if rule not in record.network.setup_allowed]


def allow_setup_hosts(home: Home, folder: Path, hosts: Sequence[str]) -> None:
    """Comments and layout stay. A trust that held is renewed, since the user has agreed to this very change."""
    import tomlkit

    project = Project.at(folder)
    granted = trust.recorded(home, project.key)
    terms = project.terms(home)
    path = (project.folder / REPOSITORY_FILE).resolve()
    document = tomlkit.parse(decode_as_saved(path.read_bytes(), str(path)) if path.exists() else "")
    key = dashed if (dashed := _KEY.replace("_", "-")) in document else _KEY
    if isinstance(listed := document.get(key), list):
        listed.extend(hosts)
    else:
        document[key] = [*_displaced(Layers.read(project.folder, {}, folder, home.config_file)), *hosts]
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o644
    write_atomically(path, tomlkit.dumps(document).encode(), mode=mode)
    if granted and not granted.changed_terms(terms):
        trust.amend(home, granted, terms | {_KEY: [str(host) for host in document.unwrap()[key]]})


def _displaced(layers: Layers) -> list[str]:
    """The user's own hosts that a list in `runner.toml` would put out of force. Those of their mirrors stay theirs."""
    with_list = Layers({**layers.values, "repository": {**layers.values["repository"], _KEY: []}})
    kept = with_users_mirrors(with_list.merge(trusted=True), with_list).setup_allow_host
    return [host for host in layers.merge(trusted=True).setup_allow_host if host not in kept]
