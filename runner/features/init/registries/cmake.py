"""Where CMake fetches a project's dependencies from, as it configures."""

import re

from runner.features.init.hosts import URL, Hosts
from runner.features.init.project import Project


def add_hosts(hosts: Hosts, project: Project) -> None:
    for file in hosts.tree.below(project.folder):
        if file.name == "CMakeLists.txt" or file.suffix == ".cmake":
            text = re.sub(r"(?m)(^|\s)#.*", "", hosts.tree.text(project.folder / file))
            hosts.add(re.findall(rf'\b(?:GIT_REPOSITORY|URL)\s+"?({URL})', text), project.folder / file)
