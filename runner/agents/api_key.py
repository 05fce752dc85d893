"""A login that is only an API key, in one of the user's variables. It reaches a model through the broker alone."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.agents.protocol import Login, OwnEndpoint, WireName
from runner.egress.rules import HostRule
from runner.errors import Refusal

# It goes into a header. A shorter one could not be told from other text in the search for leaks.
_KEY = re.compile(rb"[!-~]{8,4096}")
_SUBSCRIPTION_TOKENS = (b"sk-ant-oat", b"sk-ant-ort")


@dataclass(frozen=True)
class ApiKey:
    raw: bytes = field(repr=False)
    variable: str

    kind = "api_key"
    plan = None
    can_refresh = False
    expires_at = None
    broker_obstacle = None

    @property
    def label(self) -> str:
        return f"the API key in {self.variable}"

    @property
    def renew_command(self) -> str:
        return _export(self.variable)

    @property
    def account(self) -> str:
        return self.fingerprint[:16]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"api key\0" + self.raw).hexdigest()

    @property
    def request_headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.raw.decode()}"}

    def outlives(self, seconds: float) -> bool:
        return True

    def leased(self) -> Login:
        return self

    def can_replace(self, earlier: Login) -> bool:
        return self.raw == earlier.raw

    def is_refresh_of(self, earlier: Login) -> bool:
        return False


@dataclass
class KeyCredentials:
    variable: str
    default_url: str
    wire_formats: Sequence[WireName]
    url_variable: str
    """With which the user sends their own use of the key elsewhere."""
    other_ways: str = "or pass --auth none with a --model-url that needs no key"
    file_name: str = "api-key"
    sign_in_command: str = field(init=False)

    def __post_init__(self) -> None:
        self.sign_in_command = _export(self.variable)

    def host_file(self) -> None:
        return None

    def read(self, path: Path | None) -> Login:
        """Only a Ray worker has a ``path``: the file in which the batch's key has arrived."""
        try:
            raw = path.read_bytes() if path else os.fsencode(os.environ.get(self.variable, ""))
        except OSError:
            raw = b""
        if not raw.strip():
            raise Refusal("no_login", f"{self.variable} is not set", f"{self.sign_in_command}, {self.other_ways}")
        try:
            return self.parse(raw)
        except ValueError as error:
            raise Refusal("bad_login", f"{self.variable} cannot be used: {error}", self.sign_in_command) from None

    def parse(self, raw: bytes) -> Login:
        if not _KEY.fullmatch(raw.strip()):
            raise ValueError("it is not one word of at least 8 ASCII characters")
        if raw.strip().startswith(_SUBSCRIPTION_TOKENS):
            raise ValueError("it is a Claude subscription's token, which Anthropic's terms let no other program relay")
        return ApiKey(raw.strip(), self.variable)

    def secrets_in(self, raw: bytes) -> list[str]:
        return [raw.strip().decode()] if _KEY.fullmatch(raw.strip()) else []

    def model_url(self, login: Login | None) -> str:
        return self.default_url

    def model_hosts(self, login: Login | None) -> list[HostRule]:
        """None, since the vendor's host is of no use to a guest without a key."""
        return []

    def own_endpoint(self) -> OwnEndpoint | None:
        url = os.environ.get(self.url_variable, "").strip().rstrip("/")
        if url in ("", self.default_url):
            return None
        return OwnEndpoint(self.url_variable, f'--model-url "${self.url_variable}", or unset it')

    def token_url(self) -> None:
        return None

    def refresh(self, login_file: Path, program: str | None, lock: int) -> None:
        raise Refusal("cannot_refresh", "an API key cannot be refreshed", self.sign_in_command)


def _export(variable: str) -> str:
    return f"export {variable}=YOUR_KEY"
