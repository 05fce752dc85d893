"""Cargo's registries."""

import os
from pathlib import Path

from runner.features.init.hosts import Hosts
from runner.features.init.project import Project
from runner.features.init.tree import strings, table


def add_hosts(hosts: Hosts, project: Project) -> None:
    tree = hosts.tree
    lock = project.folder / "Cargo.lock"
    sources = set(strings(tree.toml(lock), under=("source",)))
    # `registry+` gives a registry's identity, which is not where cargo fetches from.
    hosts.add([url for url in sorted(sources) if not url.startswith("registry+")], lock)
    hosts.add(strings(tree.toml(lock.with_name("Cargo.toml")), under=("git",)), lock.with_name("Cargo.toml"))
    is_replaced = False
    for path in (folder / ".cargo/config.toml" for folder in (project.folder, *project.folder.parents)):
        config = tree.toml(path)
        hosts.add(strings([config.get("source"), config.get("registries")], under=("registry", "index")), path)
        is_replaced |= any("replace-with" in table(source) for source in table(config, "source").values())
    cargo_home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    users = tree.toml(cargo_home / "config.toml")
    if not is_replaced and any(strings(users.get("source"), under=("registry",))):
        text = "no sandbox sees your cargo config: put its [source] tables in the project's .cargo/config.toml"
        tree.note(text, personal=True)
    needs_default = not is_replaced and (not tree.has(lock.parent, lock.name) or "registry+" in "".join(sources))
    # Cargo keeps each index that it has used under the host's name, with the address of its downloads.
    used = {path.parent.name.rpartition("-")[0]: path for path in cargo_home.glob("registry/index/*/config.json")}
    personal = " ".join(strings([users.get("source"), users.get("registries")]))
    defaults = [host for host in used if host not in personal] if needs_default else []
    for host, index in sorted(used.items()):
        if host in defaults or host in hosts.found:
            hosts.add([f"https://{host}", *strings(tree.json(index), under=("dl",))], "cargo's cache")
    if needs_default and not defaults:
        hosts.unknown("cargo")
