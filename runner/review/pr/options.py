"""What the user asked of `runner pr`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PrOptions:
    remote: str | None = None
    base: str | None = None
    branch: str | None = None
    new: bool = False
    title: str | None = None
    draft: bool = False
    squash: bool = False
    message: str | None = None
    hooks: bool = True
    allow_failed: bool = False
    allow_ci_changes: bool = False
    allow_untrusted: bool = False
    interactive: bool = False
