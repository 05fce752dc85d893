"""Where in its home Codex keeps a conversation, which it calls a thread."""

import re

from runner.agents.event_log import parse_line
from runner.guest_tree import GuestTree

# The id comes from the guest, and goes into a file name and a command line.
_THREAD_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def find_conversation(home: GuestTree, conversation_id: str) -> str | None:
    if not _THREAD_ID.fullmatch(conversation_id):
        return None
    files = (entry for entry in home.walk("sessions") if entry.is_file)
    return max((entry.path for entry in files if entry.name.endswith(f"-{conversation_id}.jsonl")), default=None)


def conversation_path(conversation_id: str) -> str | None:
    if not _THREAD_ID.fullmatch(conversation_id):
        return None
    # Codex finds a thread by the id in its file's name, whatever the date.
    return f"sessions/2000/01/01/rollout-2000-01-01T00-00-00-{conversation_id}.jsonl"


def provider_of(conversation: bytes) -> object:
    """The provider that a thread began with. Codex refuses to resume it with another."""
    match parse_line(conversation.partition(b"\n")[0]):
        case {"payload": {"model_provider": provider}}:
            return provider
    return None
