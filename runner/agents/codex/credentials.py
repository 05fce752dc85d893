"""Codex's login on the host: finding it, and having Codex refresh it."""

import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from runner.agents.codex import endpoints
from runner.agents.codex.command import quiet_overrides
from runner.agents.codex.host import bundled_package, codex_home, host_config
from runner.agents.codex.locate import in_package, locate
from runner.agents.codex.login import SIGN_IN, CodexLogin
from runner.agents.event_log import parse_line
from runner.agents.protocol import LOGIN_LIMIT, Login, OwnEndpoint, WireName
from runner.egress.rules import HostRule
from runner.errors import Refusal
from runner.process import spawn, supervise

DEFAULT_TOKEN_URL = "https://auth.openai.com/oauth/token"
TOKEN_URL_VARIABLE = "CODEX_REFRESH_TOKEN_URL_OVERRIDE"
_CREDENTIAL = re.compile(rb'"(?:id_token|access_token|refresh_token|OPENAI_API_KEY)"\s*:\s*"([^"\\]+)"')

_REFRESH_TIMEOUT_S = 60
_REFRESH_ID = 1
_REFRESH_MESSAGES = (
    {"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "sandboxed-runner", "version": "1"}}},
    {"method": "initialized"},
    # Unlike account/read, this needs no account check, which can fail after the token has rotated.
    {"id": _REFRESH_ID, "method": "getAuthStatus", "params": {"includeToken": False, "refreshToken": True}},
)


def _first_sign_in() -> str:
    """Whoever has never used Codex has only the bundled one, which is not on PATH."""
    package = bundled_package()
    if shutil.which("codex") or not package:
        return SIGN_IN
    return shlex.quote(str(in_package(package).program)) + SIGN_IN.removeprefix("codex")


class CodexCredentials:
    file_name = "auth.json"
    sign_in_command = SIGN_IN
    wire_formats: Sequence[WireName] = ("responses",)

    def host_file(self) -> Path:
        return codex_home() / self.file_name

    def read(self, path: Path | None) -> Login:
        """``path`` may be a link. Codex may be rewriting it, so a torn read is tried again."""
        path = path or self.host_file()
        cause = ""
        for pause in (0, 0.05, 0.15):
            time.sleep(pause)
            if not path.exists():
                continue
            try:
                if not path.is_file() or path.stat().st_size > LOGIN_LIMIT:
                    raise ValueError("it is not a small, regular file")
                return self.parse(path.read_bytes())
            except OSError as error:
                cause = str(error.strerror)
            except ValueError as error:
                cause = str(error)
        if cause:
            raise Refusal("bad_login", f"{path} cannot be used: {cause}", f"log in again: {self.sign_in_command}")
        if host_config().get("cli_auth_credentials_store") in ("keyring", "auto"):
            message = "Codex keeps your login in the keyring, so there is no auth.json to copy"
            raise Refusal("login_in_keyring", message, self.sign_in_command)
        raise Refusal(
            "no_login",
            f"there is no login at {path}: you are logged out, or Codex keeps it in the keyring",
            f"{_first_sign_in()}, or pass --auth none with a --model-url that needs no login",
        )

    def parse(self, raw: bytes) -> Login:
        return CodexLogin.parse(raw)

    def secrets_in(self, raw: bytes) -> list[str]:
        return [value.decode(errors="replace") for value in _CREDENTIAL.findall(raw)]

    def model_url(self, login: Login | None) -> str:
        return endpoints.default_url(login)

    def model_hosts(self, login: Login | None) -> list[HostRule]:
        return endpoints.default_hosts(login)

    def own_endpoint(self) -> OwnEndpoint | None:
        return endpoints.configured(host_config(), codex_home() / "config.toml")

    def token_url(self) -> str:
        return os.environ.get(TOKEN_URL_VARIABLE) or DEFAULT_TOKEN_URL

    def refresh(self, login_file: Path, program: str | None, lock: int) -> None:
        said = bytearray()

        def has_answered() -> bool:
            return any((parse_line(line) or {}).get("id") == _REFRESH_ID for line in bytes(said).splitlines())

        env = {name: value for name, value in os.environ.items() if name != "CODEX_API_KEY"}
        child = spawn(
            [locate(program).program, *quiet_overrides(), "app-server"],
            env={**env, "CODEX_HOME": str(login_file.parent)},
            cwd="/",
            pass_fds=(lock,),
        )
        supervise(
            child,
            timeout=_REFRESH_TIMEOUT_S,
            stdin="".join(json.dumps(message) + "\n" for message in _REFRESH_MESSAGES).encode(),
            end_stdin=False,
            stdout=said.extend,
            stderr=len,
            should_stop=has_answered,
        )
