"""Talking to E2B: whose account it is, which machines are ours, and what its errors mean."""

import contextlib
import hashlib
import os
from collections.abc import Iterator

import e2b

from runner.errors import Refusal, RunnerError, describe
from runner.text import one_line

OWNER_KEY = "sandboxed.owner"
REQUEST_TIMEOUT_S = 60
_KEY = "E2B_API_KEY"


def account() -> str:
    """A hash of the key and the service. Under another one, a machine that exists would look gone."""
    if not os.environ.get(_KEY):
        raise Refusal("no_sandbox", f"e2b needs a key, and {_KEY} is not set", f"export {_KEY}")
    if os.environ.get("E2B_DEBUG", "").lower() == "true":
        raise Refusal("no_sandbox", "with E2B_DEBUG the SDK neither starts nor ends a machine", "unset E2B_DEBUG")
    parts = [os.environ.get(name, "") for name in (_KEY, "E2B_DOMAIN", "E2B_API_URL")]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def machines_of(owner: str) -> list[str]:
    """By metadata, which also finds a machine whose id never reached the journal."""
    pages = e2b.Sandbox.list(query=e2b.SandboxQuery(metadata={OWNER_KEY: owner}), request_timeout=REQUEST_TIMEOUT_S)
    found = []
    while pages.has_next:
        found += [row.sandbox_id for row in pages.next_items() if row.metadata.get(OWNER_KEY) == owner]
    return found


def owner_of(machine: str) -> str | None:
    """``None`` when E2B says that there is no such machine."""
    try:
        return e2b.Sandbox.get_info(machine, request_timeout=REQUEST_TIMEOUT_S).metadata.get(OWNER_KEY, "")
    except e2b.NotFoundException:
        return None


@contextlib.contextmanager
def translated_errors(doing: str) -> Iterator[None]:
    """The SDK raises its own errors, those of its transports, and plain `Exception`."""
    try:
        yield
    except RunnerError:
        raise
    except e2b.AuthenticationException:
        raise Refusal("no_sandbox", f"E2B does not accept the key in {_KEY}", "check the key") from None
    except Exception as error:
        cause = one_line(describe(error).replace(os.environ.get(_KEY) or "\0", "[key]"), 400)
        raise RunnerError("sandbox_broken", f"E2B failed to {doing}: {cause}", "try again later") from None
