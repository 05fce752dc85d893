"""The `sbx` command line: finding it, and reading its answers."""

import re
from typing import Any

from runner.errors import Refusal, RunnerError
from runner.sandbox.stdio.client import Client, error_text

Row = dict[str, Any]

OLDEST = (0, 51)
"""The first version with mount targets, `--no-input` and `--static-mcp none`."""
TURN_OFF_SSH = "sbx settings set ssh.agentForwardingEnabled false && sbx daemon restart"
_VARIABLES = ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
_FIXES = {
    "sbx login": "sbx login",
    "not signed in": "sbx login",
    "policy has not been initialized": "sbx policy init deny-all",
}


class Sbx(Client):
    @classmethod
    def connect(cls) -> tuple["Sbx", str]:
        """The client and its version. Raises `Refusal` when sbx is missing, old, signed out, down or hung."""
        sbx = cls.find("sbx", _VARIABLES, "install Docker Sandboxes, or choose another --backend")
        try:
            output = sbx.call("version")
            if not (version := re.search(r"\bv?((\d+)\.(\d+)\.\d+\S*)", output)):
                raise Refusal("no_sandbox", f"{sbx.program} is not Docker's sbx", "check your PATH")
            if (int(version[2]), int(version[3])) < OLDEST:
                raise Refusal("no_sandbox", f"sbx {version[1]} is older than {OLDEST[0]}.{OLDEST[1]}", "update sbx")
            sbx.global_options = ["--no-input"]  # or an expired session would start a sign-in, and wait for it
            sbx.rows()
            sbx.call_json("policy", "ls", "--json")
        except Refusal:
            raise
        except RunnerError as error:
            fix = next((fix for words, fix in _FIXES.items() if words in error.message.lower()), "sbx diagnose")
            raise Refusal("no_sandbox", error.message, fix) from None
        return sbx, version[1]

    def rows(self) -> list[Row]:
        listing = self.call_json("ls", "--json")
        rows = listing.get("sandboxes", listing) if isinstance(listing, dict) else listing
        if rows is not None and not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise RunnerError("sandbox_broken", "`sbx ls` answered in a form that is not known", "sbx diagnose")
        return rows or []

    def row(self, name: str) -> Row | None:
        """``None`` only when sbx says in so many words that there is none: a sick daemon lists nothing."""
        if found := [row for row in self.rows() if row.get("name") == name]:
            return found[0]
        done = self.try_call("inspect", name, "--json")
        if done.returncode and re.search(rf"sandbox ['\"]{re.escape(name)}['\"] not found", error_text(done), re.I):
            return None
        raise RunnerError("sandbox_broken", f"sbx neither lists {name} nor says that it is gone", "sbx diagnose")
