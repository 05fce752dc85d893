"""The indexes of uv, Poetry, PDM and pip."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from runner.features.init.hosts import URL, Hosts, without_credential
from runner.features.init.project import Project
from runner.features.init.tree import Folder, items, strings, table

_PIP_DEFAULTS = (
    "from pip._internal.models.index import PyPI as i; print(i.simple_url, 'https://' + i.file_storage_domain)"
)
_UV_KEYS = ("url", "git", "registry", "index-url", "extra-index-url", "find-links")


def uv(hosts: Hosts, project: Project) -> None:
    folder = project.folder
    lock = hosts.tree.toml(folder / "uv.lock")
    hosts.add(strings(lock, under=_UV_KEYS), folder / "uv.lock")
    own = {"uv.toml": hosts.tree.toml(folder / "uv.toml"), "pyproject.toml": _tool_table(hosts, folder, "uv")}
    for name, config in own.items():
        hosts.add(strings(config, under=_UV_KEYS), folder / name)
    if any(map(_uv_default, own.values())):
        return
    configured = {url.rstrip("/") for url in strings(list(own.values()), under=_UV_KEYS)}
    locked = {url.rstrip("/") for url in strings(lock, under=("registry",))} - configured
    usual = {url.rstrip("/") for url in _pip_defaults(hosts)[:1]}
    if len(locked) == 1 and locked != usual and (shared := without_credential(*locked)):
        # The lock file was made with an index that the project's config does not name. `--locked` needs the same.
        hosts.variables.setdefault("UV_DEFAULT_INDEX", shared)
    elif not locked:
        _add_default(hosts)
    default, extra = _users_uv_indexes(hosts)
    hosts.add_mirror("UV_INDEX", extra, "your uv config")
    hosts.add_mirror("UV_DEFAULT_INDEX", [url for url in default if url.rstrip("/") not in usual], "your uv config")
    is_other = hosts.has_mirror("UV_DEFAULT_INDEX") and "UV_DEFAULT_INDEX" not in hosts.variables
    if project.setup_for_any_index and (is_other or hosts.has_mirror("UV_INDEX") or len(locked) > 1):
        # uv takes a lock file for out of date under any other index, and `--frozen` would bypass the mirror.
        project.setup = project.setup_for_any_index


def _users_uv_indexes(hosts: Hosts) -> tuple[list[str], list[str]]:
    """The default one, if they have chosen one, and the others."""
    files = [Path(os.environ.get("UV_CONFIG_FILE") or _config_home() / "uv/uv.toml"), Path("/etc/uv/uv.toml")]
    configs = [hosts.tree.toml(path) for path in files]
    extra = [url for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for url in os.environ.get(name, "").split()]
    for config in configs:
        extra += strings([index for index in _tables(config, "index") if not index.get("default")], under=("url",))
        extra += strings(config.get("extra-index-url"))
    chosen = [os.environ.get("UV_DEFAULT_INDEX"), os.environ.get("UV_INDEX_URL"), *map(_uv_default, configs)]
    default = [url for url in chosen if url][:1]
    return _without_names(default), _without_names(extra)


def _without_names(indexes: list[str]) -> list[str]:
    return [re.sub(r"^[\w-]+=", "", index) for index in indexes]


def _uv_default(config: dict[str, Any]) -> str | None:
    urls = [index.get("url") for index in _tables(config, "index") if index.get("default")]
    return next(strings([urls, config.get("index-url")]), None)


def poetry(hosts: Hosts, project: Project) -> None:
    """Poetry takes its sources from the project alone."""
    config = _tool_table(hosts, project.folder, "poetry")
    hosts.add(strings(config, under=("url", "git")), project.folder / "pyproject.toml")
    lock = project.folder / "poetry.lock"
    hosts.add(strings(hosts.tree.toml(lock), under=("url",)), lock)
    sources = _tables(config, "source")
    has_primary = any(source.get("priority", "primary") in ("primary", "default") for source in sources)
    if not has_primary or any("url" not in source for source in sources):
        _add_default(hosts)
        if _pip_setting(hosts, "index-url"):
            text = "Poetry does not use your pip mirror: it needs a [[tool.poetry.source]] in pyproject.toml"
            hosts.tree.note(text, personal=True)


def pdm(hosts: Hosts, project: Project) -> None:
    folder = project.folder
    config = _tool_table(hosts, folder, "pdm")
    hosts.add(strings(config.get("source"), under=("url",)), folder / "pyproject.toml")
    hosts.add(strings(hosts.tree.toml(folder / "pdm.lock"), under=("url", "git")), folder / "pdm.lock")
    own = list(strings(table(hosts.tree.toml(folder / "pdm.toml"), "pypi"), under=("url",)))
    hosts.add(own, folder / "pdm.toml")
    if any(source.get("name") == "pypi" for source in _tables(config, "source")):
        return
    _add_default(hosts)
    users = hosts.tree.toml(Path(os.environ.get("PDM_CONFIG_FILE") or _config_home() / "pdm/config.toml"))
    chosen = list(strings([os.environ.get("PDM_PYPI_URL") or None, table(users, "pypi").get("url")]))
    hosts.add_mirror("PDM_PYPI_URL", chosen[:1], "your PDM config")


def pip(hosts: Hosts, project: Project) -> None:
    _tool_table(hosts, project.folder, "pip")
    pending = [project.folder / name for name in project.sources]
    seen = set()
    has_index = False
    while pending:
        file = Folder(os.path.normpath(pending.pop(0)))
        if (real := os.path.realpath(hosts.tree.root / file)) not in seen:  # a link can give one file endless names
            seen.add(real)
            text = re.sub(r"(?m)(^|\s)#.*", "", hosts.tree.text(file))
            hosts.add(re.findall(URL, text), file)
            has_index |= bool(re.search(r"(?m)^\s*(-i|--index-url|--no-index)\b", text))
            included = re.findall(r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", text)
            pending += [file.parent / name for name in included if "://" not in name]
    hosts.add_mirror("PIP_EXTRA_INDEX_URL", _pip_setting(hosts, "extra-index-url"), "your pip config")
    if not has_index:
        _add_default(hosts)
        hosts.add_mirror("PIP_INDEX_URL", _pip_setting(hosts, "index-url"), "your pip config")


def _pip_setting(hosts: Hosts, key: str) -> list[str]:
    listing = hosts.ask(sys.executable, "-P", "-m", "pip", "config", "list")
    values = dict(re.findall(rf"(?m)^(:env:|install|global)\.{key}='(.*)'$", listing))
    value = values.get(":env:") or values.get("install") or values.get("global") or ""
    return value.replace("\\n", " ").split()


def _tool_table(hosts: Hosts, folder: Folder, tool: str) -> dict[str, Any]:
    """This also adds the hosts of dependencies that are given by address."""
    manifest = hosts.tree.toml(folder / "pyproject.toml")
    lists = [table(manifest, "project").get(key) for key in ("dependencies", "optional-dependencies")]
    hosts.add(re.findall(URL, "\n".join(strings(lists))), folder / "pyproject.toml")
    return table(manifest, "tool", tool)


def _pip_defaults(hosts: Hosts) -> list[str]:
    """The index, and then the host of its files."""
    return hosts.ask(sys.executable, "-P", "-c", _PIP_DEFAULTS).split()


def _add_default(hosts: Hosts) -> None:
    if not (urls := _pip_defaults(hosts)):
        hosts.unknown("pip")
    hosts.add(urls, "pip's default")


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _tables(config: dict[str, Any], key: str) -> list[dict[str, Any]]:
    return [entry for entry in items(config.get(key)) if isinstance(entry, dict)]
