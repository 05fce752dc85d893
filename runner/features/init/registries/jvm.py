"""The repositories of Maven and Gradle."""

import contextlib
import re
import zipfile
from pathlib import Path

from runner.features.init.hosts import URL, Hosts
from runner.features.init.project import Project
from runner.features.init.tree import Folder

_SUPER_POM = "org/apache/maven/model/pom-4.0.0.xml"
_REPOSITORY_URLS = (".//{*}repositories/*/{*}url", ".//{*}pluginRepositories/*/{*}url")
_GRADLE_REPOSITORY = rf"""\bmaven\s*(?:\{{[^{{}}]*?|\([^()]*?(?:uri\()?)["']({URL})"""


def maven(hosts: Hosts, project: Project) -> None:
    tree = hosts.tree
    _add_wrapper(hosts, project.folder / ".mvn/wrapper/maven-wrapper.properties")
    for path in (project.folder / file for file in tree.below(project.folder) if file.name == "pom.xml"):
        pom = tree.xml(path)
        hosts.add([url.text or "" for place in _REPOSITORY_URLS for url in pom.findall(place)], path)
    _add_central(hosts, "maven")
    if tree.xml(Path.home() / ".m2/settings.xml").find(".//{*}mirror") is not None:
        text = "no sandbox sees the mirror in your Maven settings: list it as a repository in pom.xml"
        tree.note(text, personal=True)


def gradle(hosts: Hosts, project: Project) -> None:
    tree = hosts.tree
    _add_wrapper(hosts, project.folder / "gradle/wrapper/gradle-wrapper.properties")
    paths = [project.folder / it for it in tree.below(project.folder) if it.name.endswith((".gradle", ".gradle.kts"))]
    scripts = {path: re.sub(r"(?m)(^|\s)//.*", "", tree.text(path)) for path in paths}
    for path, script in scripts.items():
        # Where a project publishes to is not where it fetches from.
        hosts.add(re.findall(_GRADLE_REPOSITORY, re.split(r"\bpublishing\s*\{", script)[0]), path)
    text = "\n".join(scripts.values())
    if "mavenCentral" in text:
        _add_central(hosts, "gradle")
    if re.search(r"""\bgoogle\(|gradlePluginPortal|["')] +version\b|\balias\(""", text):
        hosts.unknown("gradle")


def _add_wrapper(hosts: Hosts, properties: Folder) -> None:
    text = hosts.tree.text(properties).replace("\\:", ":")
    hosts.add(re.findall(rf"(?m)^\s*(?:distribution|wrapper)Url\s*=\s*({URL})", text), properties)


def _add_central(hosts: Hosts, tool: str) -> None:
    """The POM that all others inherit from names it. That is in one of Maven's own libraries."""
    home = re.search(r"(?m)^Maven home: (.*)", hosts.ask("mvn", "--batch-mode", "--version"))
    for jar in Path(home[1]).glob("lib/maven-model-builder*.jar") if home else ():
        with contextlib.suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(jar) as library:
            if urls := re.findall(rf"<url>({URL})", library.read(_SUPER_POM).decode()):
                hosts.add(urls, "Maven's default")
                return
    hosts.unknown(tool)
