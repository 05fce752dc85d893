"""A made-up ChatGPT account, with a token endpoint whose refresh tokens work once."""

import base64
import json
import secrets
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from runner.features.demo.loopback import LoopbackServer, Reply, Request
from runner.files import private_folder, write_atomically

_LIFETIME_S = 10 * 86400


class MadeUpAccount(LoopbackServer):
    def __init__(self) -> None:
        super().__init__()
        self.id = f"made-up-account-{secrets.token_hex(4)}"
        self.issued: list[dict[str, str]] = []
        """Every set of tokens so far."""
        self.claims: dict[str, object] = {"chatgpt_plan_type": "plus"}
        """What the next tokens say of the account."""
        self.refreshes = 0
        self.reuses = 0
        self._unspent: set[str] = set()
        self._lock = threading.Lock()

    @property
    def token_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/oauth/token"

    def log_in(self, codex_home: Path, *, lifetime_s: float = _LIFETIME_S) -> Path:
        """Write an `auth.json`, as `codex login` would."""
        document = {
            "auth_mode": "chatgpt",
            "OPENAI_API_KEY": None,
            "tokens": {**self._issue(lifetime_s), "account_id": self.id},
            "last_refresh": datetime.now(UTC).isoformat(),
        }
        path = private_folder(codex_home) / "auth.json"
        write_atomically(path, json.dumps(document, indent=2).encode(), sync=False)
        return path

    def log_in_with_key(self, codex_home: Path) -> Path:
        """The same for `codex login --with-api-key`."""
        key = f"sk-made-up-{secrets.token_hex(24)}"
        self.issued.append({"access_token": key})
        path = private_folder(codex_home) / "auth.json"
        write_atomically(path, json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": key}).encode(), sync=False)
        return path

    def accepts(self, authorization: str) -> bool:
        return any(authorization == f"Bearer {tokens['access_token']}" for tokens in self.issued)

    def answer(self, request: Request) -> Reply:
        if (request.method, request.path) != ("POST", "/oauth/token"):
            return Reply(404)
        offered = request.json().get("refresh_token")
        with self._lock:
            if offered not in self._unspent:
                self.reuses += 1
                return Reply.of(401, {"error": {"code": "refresh_token_reused", "message": "Already used."}})
            self._unspent.remove(offered)
            self.refreshes += 1
            return Reply.of(200, self._issue(_LIFETIME_S))

    def _issue(self, lifetime_s: float) -> dict[str, str]:
        identity = {"chatgpt_account_id": self.id, "chatgpt_user_id": f"user-{self.id}", **self.claims}
        claims = {"exp": int(time.time() + lifetime_s), "https://api.openai.com/auth": identity}
        tokens = {
            "id_token": _token({**claims, "email": "demo@example.com"}),
            "access_token": _token(claims),
            "refresh_token": f"made-up-refresh-{secrets.token_urlsafe(32)}",
        }
        self.issued.append(tokens)
        self._unspent.add(tokens["refresh_token"])
        return tokens


def _token(claims: dict[str, object]) -> str:
    """Shaped like a JWT. Codex reads the claims and checks no signature."""
    parts = (b'{"alg":"none"}', json.dumps(claims).encode(), secrets.token_bytes(48))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
