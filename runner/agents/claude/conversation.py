"""Where in its home Claude Code keeps a conversation, which it calls a session."""

import re

from runner.guest_tree import GuestTree

# The id comes from the guest, and goes into a file name and a command line.
_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def find_conversation(home: GuestTree, conversation_id: str) -> str | None:
    if not _SESSION_ID.fullmatch(conversation_id):
        return None
    files = [entry for entry in home.walk("projects") if entry.is_file and entry.name == f"{conversation_id}.jsonl"]
    return max(files, key=lambda entry: entry.stat.st_size).path if files else None


def conversation_path(conversation_id: str) -> str | None:
    # It finds a session by its id in the folder of any project, and goes on writing there.
    return f"projects/resumed/{conversation_id}.jsonl" if _SESSION_ID.fullmatch(conversation_id) else None


def has_messages(conversation: bytes) -> bool:
    """One that was cut off before its first message cannot be resumed."""
    return b'"type":"user"' in conversation
