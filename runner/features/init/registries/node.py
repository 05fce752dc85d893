"""The registries of npm, pnpm, Yarn and Bun."""

import os
import re
import tempfile
from pathlib import Path

from runner.features.init.hosts import URL, Hosts
from runner.features.init.node_packages import is_modern_yarn
from runner.features.init.project import Project
from runner.features.init.tree import Folder, Tree, strings, table, texts

_IN_TEXT_LOCKS = {
    "pnpm": ("pnpm-lock.yaml", rf"""(?:tarball|repo): ['"]?({URL})"""),
    "yarn": ("yarn.lock", rf"""(?m)^ +(?:resolved |resolution: ).*?({URL})"""),
    "bun": ("bun.lock", f"({URL})"),
}


def npm(hosts: Hosts, project: Project) -> None:
    """Also for pnpm, which reads the same config."""
    _add_locked(hosts, project)
    if not _add_from_npmrc(hosts, project.folder):
        _add_default(hosts, project.tool)


def bun(hosts: Hosts, project: Project) -> None:
    _add_locked(hosts, project)
    own = table(hosts.tree.toml(project.folder / "bunfig.toml"), "install")
    urls = re.findall(URL, " ".join(strings([own.get("registry"), own.get("scopes")])))
    hosts.add(urls, project.folder / "bunfig.toml")
    if "registry" not in own and not _add_from_npmrc(hosts, project.folder):
        _add_default(hosts, "bun")
        users = table(hosts.tree.toml(Path.home() / ".bunfig.toml"), "install").get("registry")
        chosen = texts(os.environ.get("BUN_CONFIG_REGISTRY") or table(users).get("url", users))
        hosts.add_mirror("BUN_CONFIG_REGISTRY", chosen, "your Bun config")


def yarn(hosts: Hosts, project: Project) -> None:
    _add_locked(hosts, project)
    tree = hosts.tree
    folder = project.folder
    if is_modern_yarn(tree, folder):
        variable = "YARN_NPM_REGISTRY_SERVER"
        own = tree.yaml(folder / ".yarnrc.yml")
        for config in (own, *table(own, "npmScopes").values()):
            hosts.add(texts(table(config).get("npmRegistryServer")), folder / ".yarnrc.yml")
        has_own = "npmRegistryServer" in own
        users = texts(tree.yaml(Path.home() / ".yarnrc.yml").get("npmRegistryServer"))
    else:
        variable = "YARN_REGISTRY"
        hosts.add(urls := _in_yarnrc(tree, folder / ".yarnrc"), folder / ".yarnrc")
        has_own = bool(urls) or _add_from_npmrc(hosts, folder)
        users = _in_yarnrc(tree, Path.home() / ".yarnrc")
    if has_own:
        return
    hosts.add_mirror(variable, texts(os.environ.get(variable) or users)[:1], "your Yarn config")
    if default := _yarns_default(hosts):
        hosts.add([default], "Yarn's default")
    elif not tree.has(folder, "yarn.lock") or is_modern_yarn(tree, folder):
        hosts.unknown("yarn")


def _yarns_default(hosts: Hosts) -> str | None:
    """Asked without the user's config. Yarn 1 and the later ones each know one of the two keys."""
    with tempfile.TemporaryDirectory() as home:
        plain = ("env", "-i", f"PATH={os.environ.get('PATH', '')}", f"HOME={home}", "COREPACK_ENABLE_NETWORK=0")
        answers = (hosts.ask(*plain, "yarn", "config", "get", key) for key in ("registry", "npmRegistryServer"))
        return next((answer for answer in answers if re.fullmatch(URL, answer)), None)


def _in_yarnrc(tree: Tree, path: Folder | Path) -> list[str]:
    return re.findall(rf"""(?m)^"?registry"? +"?({URL})""", tree.text(path))


def _add_locked(hosts: Hosts, project: Project) -> None:
    folder = project.folder
    if project.tool in _IN_TEXT_LOCKS:
        name, pattern = _IN_TEXT_LOCKS[project.tool]
        hosts.add(re.findall(pattern, hosts.tree.text(folder / name)), folder / name)
        return
    for name in hosts.tree.has(folder, "package-lock.json", "npm-shrinkwrap.json"):
        hosts.add(strings(hosts.tree.json(folder / name), under=("resolved",)), folder / name)


def _add_from_npmrc(hosts: Hosts, folder: Folder) -> bool:
    """Return whether the project has chosen its registry."""
    tree = hosts.tree
    variables = {name.lower(): value for name, value in os.environ.items()}
    own = _npmrc(tree, folder / ".npmrc")
    users = _npmrc(tree, Path(variables.get("npm_config_userconfig") or Path.home() / ".npmrc"))
    hosts.add([url for key, url in own.items() if key.endswith("registry")], folder / ".npmrc")
    # A variable's name cannot hold a scope, so only the project's own file can bring one to the guest.
    for scope in (key for key in users if key.endswith(":registry") and key not in own):
        if f'"{scope.removesuffix(":registry")}/' in tree.text(folder / "package.json"):
            text = f"only your own .npmrc sets {scope}, and no sandbox sees it: add it to {folder / '.npmrc'}"
            tree.note(text, personal=True)
    if "registry" not in own:
        chosen = variables.get("npm_config_registry") or users.get("registry")
        hosts.add_mirror("npm_config_registry", [chosen] if chosen else [], "your npm config")
    for source, config in ((str(folder / ".npmrc"), own), ("your npm config", users)):
        for key in config:
            login = re.match(r"//([^/]+)/.*:_(auth|password)", key)
            if login and login[1] in (*hosts.found, *hosts.mirror_hosts):
                hosts.needs_login(login[1], source, personal=config is users)
    return "registry" in own


def _npmrc(tree: Tree, path: Folder | Path) -> dict[str, str]:
    return dict(re.findall(r"""(?m)^[ \t]*([^\s#;=]+)[ \t]*=[ \t]*["']?([^\s"']+)""", tree.text(path)))


def _add_default(hosts: Hosts, tool: str) -> None:
    """npm lists its own default first, as a comment if some config overrides it."""
    listed = re.findall(r'(?m)^(?:; )?registry = "([^"]*)"', hosts.ask("npm", "config", "list", "--long"))
    has_mirror = hosts.has_mirror("npm_config_registry")
    if listed:
        hosts.add(listed[:1], "npm's default")
        if listed[-1].rstrip("/") == listed[0].rstrip("/"):
            hosts.forget_mirror("npm_config_registry")
        elif "***" not in listed[-1]:
            hosts.add_mirror("npm_config_registry", listed[-1:], "your npm config")
    elif tool == "pnpm" and not has_mirror and (url := hosts.ask("pnpm", "config", "get", "registry")):
        hosts.add([url], "pnpm's default")
    else:
        hosts.unknown(tool)
