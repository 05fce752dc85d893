"""The scan's rules, which all languages share."""

import re
from typing import Literal, NamedTuple

from runner.text import one_line

Severity = Literal["high", "medium"]

RULES: dict[str, tuple[Severity, str]] = {
    "shell": ("high", "runs a shell command"),
    "subprocess": ("high", "starts another process"),
    "eval": ("high", "runs text as code"),
    "native_code": ("high", "calls native code"),
    "recursive_delete": ("high", "deletes a whole folder"),
    "sensitive_path": ("high", "names a sensitive path"),
    "dynamic_import": ("medium", "chooses a module while it runs"),
    "socket": ("medium", "uses the network"),
    "not_scanned": ("high", "could not be scanned"),
}

SENSITIVE_PATH = re.compile(
    r"/etc/(?:passwd|shadow|gshadow|sudoers|ssh)\b"
    r"|/proc/[^/\s]{1,20}/(?:environ|mem|root)\b"
    r"|(?<![\w.~-])/root(?![\w.-])"
    r"|(?<![\w.)\]-])\.(?:ssh|aws|gnupg|kube|docker|codex|netrc|npmrc|pypirc|git-credentials)(?![\w-])"
    r"|\b(?:docker|podman)\.sock\b"
    r"|\bid_(?:rsa|ecdsa|ed25519)\b"
)


class Finding(NamedTuple):
    line: int
    rule: str
    severity: Severity
    message: str


def finding(line: int, rule: str, subject: str) -> Finding:
    severity, words = RULES[rule]
    return Finding(line, rule, severity, f"{words}: {one_line(subject, 80)}")


def sensitive_path_in(text: str) -> bool:
    """Whether a string is such a path, as opposed to a sentence that mentions one."""
    return len(text.split(maxsplit=1)) == 1 and bool(SENSITIVE_PATH.search(text))
