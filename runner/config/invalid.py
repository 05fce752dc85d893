"""A value that cannot be used, and the words for it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


class InvalidValue(ValueError):
    """Raised where a value is read. Whoever knows where the value came from makes a `UsageError` of it."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"

    @classmethod
    def of(cls, detail: "ErrorDetails", default_fix: str) -> "InvalidValue":
        """One of the errors in a `ValidationError`. Those that pydantic finds itself come with no fix."""
        raised = detail.get("ctx", {}).get("error")
        if isinstance(raised, cls):
            return raised
        if raised:
            return cls(str(raised), default_fix)
        message = detail["msg"]
        return cls(f"{message[:1].lower()}{message[1:]}, not {detail['input']!r}", default_fix)
