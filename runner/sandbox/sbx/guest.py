"""What sbx puts into every guest, and what a command must not inherit of that."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from runner.egress.upstream import CA_VARIABLES
from runner.errors import Refusal, RunnerError
from runner.sandbox.sbx.cli import TURN_OFF_SSH

_TOOLS = ("git", "bash", "perl", "timeout", "curl")
# Each leads to a service of sbx's, which is closed to the guest. The launcher drops the proxy variables itself.
_WAYS_TO_SBX = ("JAVA_TOOL_OPTIONS", "NODE_USE_ENV_PROXY", "SSH_AUTH_SOCK", "SSH_AUTH_SOCK_GATEWAY", "MCP_GATEWAY_URL")
_BOTH_BUNDLES = "/tmp/.sandboxed-ca.pem"
_JOIN_BUNDLES = f"""rm -f {_BOTH_BUNDLES}
for file in "${{SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}}" "$@"; do cat "$file"; echo; done >{_BOTH_BUNDLES}
"""


@dataclass(frozen=True)
class GuestFacts:
    proxy: str
    """The ``HOST:PORT`` of sbx's own proxy."""
    placeholders: list[str]
    """Variables that look like keys, and that only sbx's proxy turns into one. A project's tests would use them."""

    @staticmethod
    def command() -> list[str]:
        return ["/bin/sh", "-c", Path(__file__).with_name("inspect_guest.sh").read_text(), "sh", *_TOOLS]

    @classmethod
    def parse(cls, output: str) -> "GuestFacts":
        """Raises for a guest that is not fit for a run."""

        def seen(key: str) -> list[str]:
            return [line.removeprefix(f"{key}=") for line in output.splitlines() if line.startswith(f"{key}=")]

        if seen("ssh_agent"):
            raise Refusal("ssh_agent_forwarded", "sbx forwards your SSH agent into the guest", TURN_OFF_SSH)
        if missing := seen("missing"):
            raise Refusal("bad_image", f"the sbx template has no {' and no '.join(missing)}", "add that to it")
        if not (proxy := urlsplit("".join(seen("proxy"))).netloc):
            raise RunnerError("sandbox_broken", "the guest names no proxy, so its network cannot be probed")
        return cls(proxy, seen("placeholder"))

    def without_sbxs_variables(self) -> list[str]:
        """To go before a command. What the command itself is given under these names still counts."""
        return ["env", *(word for name in (*_WAYS_TO_SBX, *self.placeholders) for word in ("-u", name))]


def join_bundles(env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """A command that joins sbx's authorities with those that ``env`` names, and the variables that then name both."""
    named = [name for name in CA_VARIABLES if name in env]
    files = dict.fromkeys(env[name] for name in named)
    return ["/bin/sh", "-c", _JOIN_BUNDLES, "sh", *files], dict.fromkeys(named, _BOTH_BUNDLES)
