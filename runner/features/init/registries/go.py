"""Go's module proxies."""

import os
import re

from runner.features.init.hosts import Hosts
from runner.features.init.project import Project


def add_hosts(hosts: Hosts, project: Project) -> None:
    if "require" not in hosts.tree.text(project.folder / "go.mod"):
        return
    default = hosts.ask("env", "GOPROXY=", "GOENV=off", "go", "env", "GOPROXY")
    chosen = os.environ.get("GOPROXY") or hosts.ask("go", "env", "GOPROXY")
    if not default:
        hosts.unknown("go")
    hosts.add(_proxies_in(default), "go's default")
    if chosen != default:
        hosts.add_mirror("GOPROXY", _proxies_in(chosen), "your go config", ",")
    if hosts.ask("go", "env", "GOPRIVATE"):
        hosts.tree.note("GOPRIVATE is set: to fetch those modules, set it in env and allow their hosts", personal=True)


def _proxies_in(setting: str) -> list[str]:
    return [url for url in re.split("[,|]", setting) if url]
