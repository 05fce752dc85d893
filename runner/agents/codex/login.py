"""Reading `auth.json`."""

import base64
import hashlib
import json
import os
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from runner.agents.codex.host import host_config
from runner.errors import Refusal
from runner.units import MIB

LOGIN_LIMIT = MIB
DEFAULT_TOKEN_URL = "https://auth.openai.com/oauth/token"
TOKEN_URL_VARIABLE = "CODEX_REFRESH_TOKEN_URL_OVERRIDE"

# Codex refreshes a token this long before it expires, and one with no expiry at this age.
_REFRESH_WINDOW_S = 300
_REFRESH_AGE_S = 8 * 86400
_TOKEN_NAMES = ("id_token", "access_token", "refresh_token")
FILE_LOGIN = "codex -c cli_auth_credentials_store=file login"


@dataclass(frozen=True)
class Login:
    raw: bytes = field(repr=False)
    document: dict[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, raw: bytes) -> "Login":
        """Raises ``ValueError`` with a cause that quotes nothing from the file."""
        try:
            document = json.loads(raw.decode())
        except (ValueError, RecursionError):
            raise ValueError("it is not JSON in plain UTF-8" if raw.strip() else "it is empty") from None
        if not isinstance(document, dict):
            raise ValueError("it is not a JSON object")
        login = cls(raw, document)
        if login.is_chatgpt:
            lacking = [name for name in _TOKEN_NAMES if not isinstance(login.tokens.get(name), str)]
            lacking += [] if login.account_id else ["account_id"]
            # Without this field, Codex silently sends its requests with no token at all.
            lacking += [] if isinstance(document.get("last_refresh"), str) else ["last_refresh"]
            if lacking or not login.tokens["access_token"]:
                raise ValueError(f"it lacks {', '.join(lacking) or 'access_token'}")
        elif not isinstance(document.get("OPENAI_API_KEY"), str) or not document["OPENAI_API_KEY"]:
            raise ValueError("it holds neither ChatGPT tokens nor an API key")
        return login

    @property
    def tokens(self) -> dict[str, Any]:
        tokens = self.document.get("tokens")
        return tokens if isinstance(tokens, dict) else {}

    @property
    def is_chatgpt(self) -> bool:
        return bool(self.tokens) and self.document.get("auth_mode") != "apikey"

    @property
    def can_rotate(self) -> bool:
        return bool(self.tokens.get("refresh_token"))

    @property
    def account_id(self) -> str:
        return str(self.tokens.get("account_id") or self._identity.get("chatgpt_account_id") or "")

    @property
    def lineage(self) -> str:
        """Names the account, not the file: two copies of one login are one lineage."""
        if self.tokens:
            return _digest([self.account_id, self._identity.get("chatgpt_user_id")])[:16]
        return _digest(self.document["OPENAI_API_KEY"])[:16]

    @property
    def fingerprint(self) -> str:
        """Changes when a credential does, but not when the file is only written again."""
        credentials = [self.tokens.get(name) for name in _TOKEN_NAMES]
        return _digest([*credentials, self.account_id, self.document.get("OPENAI_API_KEY")])

    @property
    def expires_at(self) -> float | None:
        """When the access token expires, in wall time."""
        expiry = _claims(self.tokens.get("access_token")).get("exp")
        return float(expiry) if isinstance(expiry, int | float) and 0 <= expiry < 2**37 else None

    @property
    def plan_type(self) -> str:
        return str(self._identity.get("chatgpt_plan_type"))

    def leased(self) -> "Login":
        """A copy that works until its access token expires, and cannot rotate the login."""
        if self.is_chatgpt:
            tokens = {name: self.tokens.get(name) for name in ("id_token", "access_token", "account_id")}
            document = {"auth_mode": "chatgpt", "last_refresh": self.document["last_refresh"]}
            return Login.parse(json.dumps(document | {"tokens": tokens | {"refresh_token": ""}}).encode())
        return Login.parse(
            json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": self.document["OPENAI_API_KEY"]}).encode()
        )

    def outlives(self, seconds: float) -> bool:
        """Whether Codex can work this long without wanting a refresh."""
        if not self.is_chatgpt:
            return True
        if self.expires_at is not None:
            return time.time() + seconds + _REFRESH_WINDOW_S < self.expires_at
        try:
            return (
                time.time() + seconds
                < datetime.fromisoformat(self.document["last_refresh"]).timestamp() + _REFRESH_AGE_S
            )
        except ValueError:
            return False

    @property
    def _identity(self) -> dict[str, Any]:
        for name in ("id_token", "access_token"):
            if isinstance(identity := _claims(self.tokens.get(name)).get("https://api.openai.com/auth"), dict):
                return identity
        return {}


def read_host_login(path: Path) -> Login:
    """The login at ``path``, which may be a link. Codex may be rewriting it, so a torn read is tried again."""
    if host_config().get("cli_auth_credentials_store") == "keyring" and not path.exists():
        raise _in_keyring()
    cause = ""
    for pause in (0, 0.05, 0.15):
        time.sleep(pause)
        if not path.exists():
            continue
        try:
            if not path.is_file() or path.stat().st_size > LOGIN_LIMIT:
                raise ValueError("it is not a small, regular file")
            return Login.parse(path.read_bytes())
        except OSError as error:
            cause = str(error.strerror)
        except ValueError as error:
            cause = str(error)
    if cause:
        raise Refusal("bad_login", f"{path} cannot be used: {cause}", f"log in again: {FILE_LOGIN}")
    if host_config().get("cli_auth_credentials_store") == "auto":
        raise _in_keyring()
    raise Refusal(
        "no_login",
        f"there is no login at {path}: you are logged out, or Codex keeps it in the keyring",
        f"{FILE_LOGIN}, or pass --auth none with a --model-url that needs no login",
    )


def token_url() -> str:
    return os.environ.get(TOKEN_URL_VARIABLE) or DEFAULT_TOKEN_URL


def _in_keyring() -> Refusal:
    message = "Codex keeps your login in the keyring, so there is no auth.json to copy"
    return Refusal("login_in_keyring", message, FILE_LOGIN)


def _claims(token: object) -> dict[str, Any]:
    try:
        claims = json.loads(base64.urlsafe_b64decode(str(token).split(".")[1] + "=="))
    except (ValueError, IndexError, RecursionError):
        return {}
    return claims if isinstance(claims, dict) else {}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
