"""The hosts that set-up will need, gathered without any credential."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from runner.egress.rules import HostRule, join_authority
from runner.errors import UsageError
from runner.features.init.tree import Tree

# Some registries put the token in the path. Any long run of letters and digits is taken for one.
_MAYBE_TOKEN = re.compile(r"(?=[\w=+-]*[A-Z\d])[\w=+-]{16,}")


@dataclass
class Hosts:
    tree: Tree
    found: dict[str, str] = field(default_factory=dict)
    """Each host, with where it was first named."""
    variables: dict[str, str] = field(default_factory=dict)
    """What leads a guest to the user's own registries, since it gets none of their config files."""

    def add(self, url: str, source: str) -> None:
        try:
            parts = urlsplit(url.strip().removeprefix("git+").removeprefix("sparse+"))
            if parts.scheme == "ssh":
                self.tree.note(f"{source} names a dependency that is fetched over SSH, and no key reaches a sandbox")
            if parts.scheme not in ("http", "https"):
                return
            # A password with a slash in it moves the real host into the path, and itself into the host's place.
            is_named = re.search(r"[.:]|^localhost$", parts.hostname or "")
            if not is_named and re.search("[^/]@", parts.path + parts.query + parts.fragment):
                raise ValueError
            port = parts.port or (443 if parts.scheme == "https" else 80)
            rule = HostRule.parse(join_authority(parts.hostname or "", port))
            if rule.wildcard:
                raise ValueError
        except (ValueError, UsageError):
            self.tree.note(f"{source} has an address whose host cannot be read: add that host yourself")
            return
        host = _shortest(rule)
        self.found.setdefault(host, source)
        if parts.username or parts.password:
            self.needs_login(host, source)

    def needs_login(self, host: str, source: str) -> None:
        self.tree.note(f"{source} has a credential for {host}, which was not copied: set-up goes there without one")

    def add_with_variable(self, variable: str, urls: list[str], source: str, separator: str = " ") -> None:
        """Allow these registries, and name them to the guest."""
        if any(url.startswith(("file:", "/")) for url in urls):
            self.tree.note(f"{source} names a local folder, which a sandbox sees only through ro and {variable} in env")
            urls = [url for url in urls if not url.startswith(("file:", "/"))]
        for url in urls:
            self.add(url, source)
        bare = [_without_credential(url) for url in urls]
        if not all(bare):
            self.tree.note(f"an address in {source} may hold a credential, so it was not copied: set {variable} in env")
        elif bare:
            self.variables.setdefault(variable, separator.join(filter(None, bare)))


def _shortest(rule: HostRule) -> str:
    """Without a web port, where the rules allow that."""
    try:
        return str(HostRule.parse(join_authority(rule.host, None)) if rule.port in (80, 443) else rule)
    except UsageError:
        return str(rule)


def _without_credential(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.query or parts.fragment or _MAYBE_TOKEN.search(parts.path) or re.search(r"[@$\s]", parts.path):
        return None
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
