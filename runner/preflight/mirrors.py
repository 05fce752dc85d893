"""Variables that only name a package mirror. They are no secret, so a stranger's code may have them."""

import re
from collections.abc import Iterator

from runner.config.layers import Layers
from runner.config.settings import Settings
from runner.egress.rules import HostRule
from runner.errors import UsageError

_TOOLS = "PIP|PIPENV|UV|PDM|POETRY|NPM|PNPM|YARN|BUN|COREPACK|CARGO|BUNDLE|MAVEN|MVNW|GRADLE"
# A URL under any other name may be a secret in itself, as a chat's webhook is.
_MIRROR_NAME = re.compile(
    rf"({_TOOLS})_\w*(INDEX|REGISTRY|MIRROR|FIND_LINKS|PYPI_URL|REPOURL)\w*|\w+_MIRROR|GOPROXY", re.IGNORECASE
)
_SECRET_WORD = re.compile(r"TOKEN|SECRET|PASS|AUTH|CREDENTIAL|KEY|HOOK", re.IGNORECASE)
_HOST = r"([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:\d+)?"
# uv can give an index a name, and cargo a protocol.
_ADDRESS = re.compile(rf"([\w-]+=)?(sparse\+)?(?P<origin>https?://{_HOST})(/[\w./~%+-]*)?", re.ASCII)
_GO_WORDS = ("direct", "off")
# What a mirror without TLS needs besides.
_HOST_NAMES = ("PIP_TRUSTED_HOST", "UV_INSECURE_HOST")


def is_mirror(entry: str) -> bool:
    """Whether an entry of `env` spells out mirrors' addresses, with no user, password or query."""
    name, _, value = entry.partition("=")
    words = _words(value)
    if name in _HOST_NAMES:
        return bool(words) and all(re.fullmatch(_HOST, word) for word in words)
    is_named = _MIRROR_NAME.fullmatch(name) and not _SECRET_WORD.search(name)
    return bool(is_named and words) and all(word in _GO_WORDS or _ADDRESS.fullmatch(word) for word in words)


def with_users_mirrors(settings: Settings, layers: Layers) -> Settings:
    """The lists of a team's `runner.toml` displace neither the user's own mirrors, nor their leave to reach those."""
    own = layers.values["user"]
    mirrors = list(filter(is_mirror, own.get("env", [])))
    env = settings.env
    if layers.origin("env") == "repository":
        taken = {entry.partition("=")[0] for entry in env}
        env = [*env, *(entry for entry in mirrors if entry.partition("=")[0] not in taken)]
    hosts = settings.setup_allow_host
    if layers.origin("setup_allow_host") == "repository":
        served = [server for entry in mirrors if entry in env for server in _servers(entry)]
        rules = {host: HostRule.parse(host) for host in own.get("setup_allow_host", []) if host not in hosts}
        hosts = [*hosts, *(host for host, rule in rules.items() if any(rule.covers(*server) for server in served))]
    return settings.model_copy(update={"env": env, "setup_allow_host": hosts})


def _words(value: str) -> list[str]:
    return [word for word in re.split(r"[ ,|]", value) if word]


def _servers(entry: str) -> Iterator[tuple[str, int]]:
    for match in filter(None, map(_ADDRESS.fullmatch, _words(entry.partition("=")[2]))):
        try:
            rule = HostRule.for_url(match["origin"])
        except (UsageError, ValueError):
            continue  # the package manager will say what is wrong with it
        yield rule.host, rule.port or 0
