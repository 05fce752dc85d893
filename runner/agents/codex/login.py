"""Reading `auth.json`."""

import base64
import hashlib
import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from runner.agents.protocol import Login

# Codex refreshes a token this long before it expires, and one with no expiry at this age.
_REFRESH_WINDOW_S = 300
_REFRESH_AGE_S = 8 * 86400
_TOKEN_NAMES = ("id_token", "access_token", "refresh_token")
# All that a refresh may change.
_REFRESHED_FIELDS = {"tokens", "last_refresh", "auth_mode"}
# For any other plan, Codex may load a workspace's policy first, and send its requests to the host that it names.
_UNMANAGED_PLANS = (
    *("free", "go", "plus", "pro", "prolite", "promax"),
    *("team", "self_serve_business_prolite", "self_serve_business_usage_based"),
)
_FEDRAMP_KEYS = ("sk-proj-fedramp-", "sk-svcacct-fedramp-")
SIGN_IN = "codex -c cli_auth_credentials_store=file login"


@dataclass(frozen=True)
class CodexLogin:
    raw: bytes = field(repr=False)
    document: dict[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, raw: bytes) -> "CodexLogin":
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
    def can_refresh(self) -> bool:
        return bool(self.tokens.get("refresh_token"))

    @property
    def account_id(self) -> str:
        return str(self.tokens.get("account_id") or self._identity.get("chatgpt_account_id") or "")

    @property
    def account(self) -> str:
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
    def kind(self) -> str:
        return "chatgpt" if self.is_chatgpt else "api_key"

    @property
    def label(self) -> str:
        return "ChatGPT" if self.is_chatgpt else "API key"

    @property
    def plan(self) -> str | None:
        plan = self._identity.get("chatgpt_plan_type") if self.is_chatgpt else None
        return plan.lower() if isinstance(plan, str) else None

    @property
    def is_fedramp(self) -> bool:
        if self.is_chatgpt:
            return bool(self._identity.get("chatgpt_account_is_fedramp"))
        return str(self.document["OPENAI_API_KEY"]).startswith(_FEDRAMP_KEYS)

    @property
    def is_managed(self) -> bool:
        return self.is_chatgpt and (self.is_fedramp or self.plan not in _UNMANAGED_PLANS)

    @property
    def renew_command(self) -> str:
        return SIGN_IN if self.is_chatgpt else f"printenv OPENAI_API_KEY | {SIGN_IN} --with-api-key"

    @property
    def request_headers(self) -> dict[str, str]:
        if self.is_chatgpt:
            return {"authorization": f"Bearer {self.tokens['access_token']}", "chatgpt-account-id": self.account_id}
        return {"authorization": f"Bearer {self.document['OPENAI_API_KEY']}"}

    @property
    def broker_obstacle(self) -> str | None:
        if self.is_fedramp:
            return "the broker cannot follow the routing of a FedRAMP login"
        if not self.is_managed:
            return None
        return (
            f"the broker cannot follow the routing and policy of this workspace (plan: {self.plan or 'unknown'}); "
            f"it takes an API key, or one of these plans: {', '.join(_UNMANAGED_PLANS)}"
        )

    def can_replace(self, earlier: Login) -> bool:
        """One API key may follow another, since a key names no account."""
        return self.kind == earlier.kind and (not self.is_chatgpt or self.account == earlier.account)

    def is_refresh_of(self, earlier: Login) -> bool:
        before = CodexLogin.parse(earlier.raw).document
        changed = {key for key, value in self.document.items() if value != before.get(key)}
        return self.is_chatgpt and self.can_refresh and earlier.can_refresh and changed <= _REFRESHED_FIELDS

    def leased(self) -> "CodexLogin":
        """A copy that works until its access token expires, and cannot rotate the login."""
        if self.is_chatgpt:
            tokens = {name: self.tokens.get(name) for name in ("id_token", "access_token", "account_id")}
            document = {"auth_mode": "chatgpt", "last_refresh": self.document["last_refresh"]}
            return CodexLogin.parse(json.dumps(document | {"tokens": tokens | {"refresh_token": ""}}).encode())
        return CodexLogin.parse(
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


def _claims(token: object) -> dict[str, Any]:
    try:
        claims = json.loads(base64.urlsafe_b64decode(str(token).split(".")[1] + "=="))
    except (ValueError, IndexError, RecursionError):
        return {}
    return claims if isinstance(claims, dict) else {}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
