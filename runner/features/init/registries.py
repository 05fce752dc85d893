"""Where each package manager fetches from, by its own lock files and config. No registry is known here by name."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from runner.features.init.hosts import Hosts
from runner.features.init.projects import Project
from runner.features.init.tree import Folder, Tree, strings, table
from runner.process import spawn, supervise

_URL = r"""(?:git\+|sparse\+)?(?:https?|ssh)://[^\s'",}]+"""
_TIMEOUT_S = 20
# Asking must neither download a toolchain nor look for an update.
_QUIET = {
    "GOTOOLCHAIN": "local",
    "COREPACK_ENABLE_NETWORK": "0",
    "npm_config_update_notifier": "false",
    "npm_config_logs_max": "0",
}
_PIP_DEFAULTS = (
    "from pip._internal.models.index import PyPI as i; print(i.simple_url, 'https://' + i.file_storage_domain)"
)
_UV_KEYS = ("url", "git", "registry", "index-url", "extra-index-url", "find-links")


class Registries:
    def __init__(self, tree: Tree) -> None:
        self.hosts = Hosts(tree)
        self._tree = tree

    def add_hosts_of(self, project: Project) -> None:
        readers = {"uv": self._uv, "pip": self._pip, "npm": self._node, "pnpm": self._node, "cargo": self._cargo}
        if project.setup and (read := (readers | {"go": self._go}).get(project.tool)):
            read(project)

    def _add(self, urls: Iterator[str] | list[str], source: object) -> None:
        # A lock file names one host many thousand times.
        for url in {"/".join(url.split("/")[:3]) if "@" not in url else url: url for url in urls}.values():
            self.hosts.add(url, str(source))

    def _unknown(self, tool: str) -> None:
        self._tree.note(f"{tool} did not say where it fetches from; a run names each host that it blocks")

    def _uv(self, project: Project) -> None:
        folder = project.folder
        tree = self._tree
        self._add(strings(tree.toml(folder / "uv.lock"), under=_UV_KEYS), folder / "uv.lock")
        own = {"uv.toml": tree.toml(folder / "uv.toml"), "pyproject.toml": self._pyproject(folder)}
        for name, config in own.items():
            self._add(strings(config, under=_UV_KEYS), folder / name)
        if any(_uv_default(config) for config in own.values()):
            return
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        files = [Path(os.environ.get("UV_CONFIG_FILE") or config_home / "uv/uv.toml"), Path("/etc/uv/uv.toml")]
        configs = [tree.toml(path) for path in files]
        extra = [url for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for url in os.environ.get(name, "").split()]
        for config in configs:
            extra += strings([i for i in _uv_indexes(config) if not i.get("default")], under=("url",))
            extra += strings(config.get("extra-index-url"))
        self.hosts.add_with_variable("UV_INDEX", [re.sub(r"^[\w-]+=", "", url) for url in extra], "your uv config")
        chosen = [os.environ.get("UV_DEFAULT_INDEX"), os.environ.get("UV_INDEX_URL"), *map(_uv_default, configs)]
        if default := next(filter(None, chosen), None):
            self.hosts.add_with_variable("UV_DEFAULT_INDEX", [re.sub(r"^[\w-]+=", "", default)], "your uv config")
        elif not tree.has(folder, "uv.lock") or not self.hosts.found:
            self._python_default()

    def _pyproject(self, folder: Folder) -> dict[str, object]:
        manifest = self._tree.toml(folder / "pyproject.toml")
        lists = [table(manifest, "project").get(key) for key in ("dependencies", "optional-dependencies")]
        self._add(re.findall(_URL, "\n".join(strings(lists))), folder / "pyproject.toml")
        return table(manifest, "tool", "uv")

    def _pip(self, project: Project) -> None:
        self._pyproject(project.folder)
        pending = [project.folder / name for name in project.sources]
        seen = set()
        has_index = False
        while pending:
            if (file := Folder(os.path.normpath(pending.pop(0)))) not in seen:
                seen.add(file)
                text = re.sub(r"(?m)(^|\s)#.*", "", self._tree.text(file))
                self._add(re.findall(_URL, text), file)
                has_index |= bool(re.search(r"(?m)^\s*(-i|--index-url|--no-index)\b", text))
                included = re.findall(r"(?m)^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)", text)
                pending += [file.parent / name for name in included if "://" not in name]
        self.hosts.add_with_variable("PIP_EXTRA_INDEX_URL", self._pip_setting("extra-index-url"), "your pip config")
        if has_index:
            return
        if index := self._pip_setting("index-url"):
            self.hosts.add_with_variable("PIP_INDEX_URL", index, "your pip config")
        else:
            self._python_default()

    def _pip_setting(self, key: str) -> list[str]:
        values = dict(re.findall(rf"(?m)^(:env:|install|global)\.{key}='(.*)'$", self._pip_config))
        value = values.get(":env:") or values.get("install") or values.get("global") or ""
        return value.replace("\\n", " ").split()

    @cached_property
    def _pip_config(self) -> str:
        return _output_of(sys.executable, "-P", "-m", "pip", "config", "list")

    def _python_default(self) -> None:
        if not (urls := _output_of(sys.executable, "-P", "-c", _PIP_DEFAULTS).split()):
            self._unknown("pip")
        self._add(urls, "pip's default")

    def _node(self, project: Project) -> None:
        folder = project.folder
        tree = self._tree
        for name in tree.has(folder, "package-lock.json", "npm-shrinkwrap.json"):
            self._add(strings(tree.json(folder / name), under=("resolved",)), folder / name)
        self._add(
            re.findall(rf"""(?:tarball|repo): ['"]?({_URL})""", tree.text(folder / "pnpm-lock.yaml")),
            folder / "pnpm-lock.yaml",
        )
        users_file = os.environ.get("npm_config_userconfig") or os.environ.get("NPM_CONFIG_USERCONFIG")  # noqa: SIM112
        own = self._npmrc(folder / ".npmrc")
        users = self._npmrc(Path(users_file or Path.home() / ".npmrc"))
        from_variable = {name.lower(): value for name, value in os.environ.items()}.get("npm_config_registry")
        self._add([url for key, url in own.items() if key.endswith("registry")], folder / ".npmrc")
        # A variable's name cannot hold a scope, so only the project's own file can bring one to the guest.
        for scope in (key for key in users if key.endswith(":registry") and key not in own):
            if f'"{scope.removesuffix(":registry")}/' in tree.text(folder / "package.json"):
                self.hosts.add(users[scope], "your npm config")
                tree.note(f"only your own .npmrc sets {scope}, and no sandbox sees it: add it to {folder / '.npmrc'}")
        if chosen := from_variable or ("registry" not in own and users.get("registry")):
            self.hosts.add_with_variable("npm_config_registry", [chosen], "your npm config")
        elif "registry" not in own:
            self._node_default(project.tool)
        for source, config in ((str(folder / ".npmrc"), own), ("your npm config", users)):
            for key in config:
                if (login := re.match(r"//([^/]+)/.*:_(auth|password)", key)) and login[1] in self.hosts.found:
                    self.hosts.needs_login(login[1], source)

    def _npmrc(self, path: Folder | Path) -> dict[str, str]:
        return dict(re.findall(r"""(?m)^[ \t]*([^\s#;=]+)[ \t]*=[ \t]*["']?([^\s"']+)""", self._tree.text(path)))

    def _node_default(self, tool: str) -> None:
        listing = self._npm_config
        if found := re.search(r'(?m)^registry = "(.*)"', listing):
            if re.search(r"(?m)^; registry = .* overridden by", listing):
                self.hosts.add_with_variable("npm_config_registry", [found[1]], "npm's global config")
            else:
                self.hosts.add(found[1], "npm's default")
        elif tool == "pnpm" and (url := _output_of("pnpm", "config", "get", "registry")):
            self.hosts.add(url, "pnpm's default")
        else:
            self._unknown(tool)

    @cached_property
    def _npm_config(self) -> str:
        return _output_of("npm", "config", "list", "--long")

    def _cargo(self, project: Project) -> None:
        tree = self._tree
        lock = project.folder / "Cargo.lock"
        sources = set(strings(tree.toml(lock), under=("source",)))
        # `registry+` gives a registry's identity, which is not where cargo fetches from.
        self._add([url for url in sorted(sources) if not url.startswith("registry+")], lock)
        self._add(strings(tree.toml(lock.with_name("Cargo.toml")), under=("git",)), lock.with_name("Cargo.toml"))
        is_replaced = False
        for path in (folder / ".cargo/config.toml" for folder in (project.folder, *project.folder.parents)):
            config = tree.toml(path)
            self._add(strings([config.get("source"), config.get("registries")], under=("registry", "index")), path)
            is_replaced |= any("replace-with" in table(source) for source in table(config, "source").values())
        cargo_home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
        users = table(tree.toml(cargo_home / "config.toml"), "source")
        if not is_replaced and (mirrors := list(strings(users, under=("registry",)))):
            self._add(mirrors, "your cargo config")
            tree.note("no sandbox sees your cargo config: put its [source] tables in the project's .cargo/config.toml")
            is_replaced = True
        needs_default = not is_replaced and (not tree.has(lock.parent, lock.name) or "registry+" in "".join(sources))
        # Cargo keeps each index that it has used under the host's name, with the address of its downloads.
        used = {path.parent.name.rpartition("-")[0]: path for path in cargo_home.glob("registry/index/*/config.json")}
        for host, index in sorted(used.items()):
            if needs_default or host in self.hosts.found:
                self._add([f"https://{host}", *strings(tree.json(index), under=("dl",))], "cargo's cache")
        if needs_default and not used:
            self._unknown("cargo")

    def _go(self, project: Project) -> None:
        if "require" not in self._tree.text(project.folder / "go.mod"):
            return
        settings, changed = self._go_settings
        proxies = [url for url in re.split("[,|]", settings.get("GOPROXY", "")) if url]
        if not proxies:
            self._unknown("go")
        elif changed:
            self.hosts.add_with_variable("GOPROXY", proxies, "your go config", ",")
        else:
            self._add(proxies, "go's default")
        if settings.get("GOPRIVATE"):
            self._tree.note("GOPRIVATE is set: to fetch those modules, set it in env and allow their hosts")

    @cached_property
    def _go_settings(self) -> tuple[dict[str, str], bool]:
        """Go's settings, and whether the user has chosen the proxy."""
        with contextlib.suppress(ValueError):
            settings = json.loads(_output_of("go", "env", "-json", "GOPROXY", "GOPRIVATE", "GOENV"))
            saved = self._tree.text(Path(settings.get("GOENV") or os.devnull))
            return settings, bool(os.environ.get("GOPROXY") or re.search("(?m)^GOPROXY=", saved))
        return {"GOPROXY": os.environ.get("GOPROXY", "")}, True


def _uv_indexes(config: dict[str, object]) -> list[dict[str, object]]:
    indexes = config.get("index")
    return [table(index) for index in indexes] if isinstance(indexes, list) else []


def _uv_default(config: dict[str, object]) -> str | None:
    urls = [index.get("url") for index in _uv_indexes(config) if index.get("default")]
    return next(strings([urls, config.get("index-url")]), None)


def _output_of(program: str, *arguments: str) -> str:
    """What a package manager prints, or nothing. It runs outside the project, whose config could make it run code."""
    out = bytearray()
    with contextlib.suppress(OSError):
        child = spawn([program, *arguments], env=os.environ | _QUIET, cwd="/")
        supervise(child, timeout=_TIMEOUT_S, stdout=out.extend, stderr=lambda chunk: None)
        if child.returncode == 0:
            return out.decode(errors="replace").strip()
    return ""
