"""The hosts that set-up will need, gathered without any credential."""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from runner.egress.rules import HostRule, join_authority
from runner.errors import UsageError
from runner.features.init.tree import Tree
from runner.process import spawn, supervise

URL = r"""(?:git\+|sparse\+)?(?:https?|ssh)://[^\s'",}<)]+"""
_TIMEOUT_S = 20
# Asking must neither download a toolchain nor look for an update.
_QUIET = {
    "GOTOOLCHAIN": "local",
    "COREPACK_ENABLE_NETWORK": "0",
    "PDM_CHECK_UPDATE": "false",
    "YARN_ENABLE_TELEMETRY": "0",
    "npm_config_update_notifier": "false",
    "npm_config_logs_max": "0",
}
# Some registries put the token in the path. Any long run of letters and digits is taken for one.
_MAYBE_TOKEN = re.compile(r"(?=[\w=+-]*[A-Z\d])[\w=+-]{16,}")


@dataclass
class Hosts:
    tree: Tree
    configured: frozenset[str]
    """The variables, in capitals, that the user's own config file sets already. They stay as they are."""
    found: dict[str, str] = field(default_factory=dict)
    """Each host that the whole team needs, with where it was first named."""
    variables: dict[str, str] = field(default_factory=dict)
    """For the whole team."""
    mirrors: dict[str, str] = field(default_factory=dict)
    """The variables that lead a guest to the user's own registries, since it gets none of their config files."""
    _hosts_of_mirrors: dict[str, list[str]] = field(default_factory=dict)
    _answers: dict[tuple[str, ...], str] = field(default_factory=dict)

    @property
    def mirror_hosts(self) -> list[str]:
        return list(dict.fromkeys(host for variable in self.mirrors for host in self._hosts_of_mirrors[variable]))

    def add(self, urls: Iterable[str], source: object) -> None:
        # A lock file names one host many thousand times.
        for url in {"/".join(url.split("/")[:3]) if "@" not in url else url: url for url in urls}.values():
            if host := self._host_in(url, str(source), personal=False):
                self.found.setdefault(host, str(source))

    def add_mirror(self, variable: str, urls: list[str], source: str, separator: str = " ") -> None:
        if any(url.startswith(("file:", "/")) for url in urls):
            text = f"{source} names a local folder, which a sandbox sees only through ro and {variable} in env"
            self.tree.note(text, personal=True)
            urls = [url for url in urls if not url.startswith(("file:", "/"))]
        hosts = [host for url in urls if (host := self._host_in(url, source, personal=True))]
        bare = [without_credential(url) for url in urls]
        if not all(bare):
            text = f"an address in {source} may hold a credential, so it was not copied: use --setup-env {variable}"
            self.tree.note(f"{text}, and allow its host", personal=True)
        elif hosts and variable.upper() not in self.configured:
            self.mirrors.setdefault(variable, separator.join(filter(None, bare)))
            self._hosts_of_mirrors.setdefault(variable, hosts)

    def has_mirror(self, variable: str) -> bool:
        return variable in self.mirrors or variable.upper() in self.configured

    def forget_mirror(self, variable: str) -> None:
        """For one that turns out to be the tool's own default."""
        self.mirrors.pop(variable, None)

    def needs_login(self, host: str, source: str, *, personal: bool) -> None:
        text = f"{source} has a credential for {host}, which was not copied: set-up gets one only through setup_env"
        self.tree.note(text, personal=personal)

    def unknown(self, tool: str) -> None:
        text = f"{tool} did not say where it fetches from: runner prepare offers each host that is blocked"
        self.tree.note(text, personal=True)

    def ask(self, *command: str) -> str:
        """What a package manager prints, or nothing."""
        if command not in self._answers:
            self._answers[command] = _output_of(command)
        return self._answers[command]

    def _host_in(self, url: str, source: str, *, personal: bool) -> str | None:
        try:
            parts = urlsplit(url.strip().removeprefix("git+").removeprefix("sparse+"))
            if parts.scheme == "ssh":
                text = f"{source} names a dependency that is fetched over SSH, and no key reaches a sandbox"
                self.tree.note(text, personal=personal)
            if parts.scheme not in ("http", "https"):
                return None
            # A password with a slash in it moves the real host into the path, and itself into the host's place.
            is_named = re.search(r"[.:]|^localhost$", parts.hostname or "")
            if not is_named and re.search("[^/]@", parts.path + parts.query + parts.fragment):
                raise ValueError
            port = parts.port or (443 if parts.scheme == "https" else 80)
            rule = HostRule.parse(join_authority(parts.hostname or "", port))
            if rule.wildcard:
                raise ValueError
        except (ValueError, UsageError):
            self.tree.note(f"{source} has an address whose host cannot be read: add it yourself", personal=personal)
            return None
        host = _shortest(rule)
        if parts.username or parts.password:
            self.needs_login(host, source, personal=personal)
        return host


def _output_of(command: tuple[str, ...]) -> str:
    """It runs outside the project, whose config could make it run code."""
    out = bytearray()
    with contextlib.suppress(OSError):
        child = spawn(list(command), env=os.environ | _QUIET, cwd="/")
        supervise(child, timeout=_TIMEOUT_S, stdout=out.extend, stderr=lambda chunk: None)
        if child.returncode == 0:
            return out.decode(errors="replace").strip()
    return ""


def _shortest(rule: HostRule) -> str:
    """Without a web port, where the rules allow that."""
    try:
        return str(HostRule.parse(join_authority(rule.host, None)) if rule.port in (80, 443) else rule)
    except UsageError:
        return str(rule)


def without_credential(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.query or parts.fragment or _MAYBE_TOKEN.search(parts.path) or re.search(r"[@$\s]", parts.path):
        return None
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
