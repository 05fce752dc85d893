"""What a command's output says that it could not find. All of it is the guest's own word."""

import re

_MOST = 20
_MOST_PARTS = 30
_LONGEST_LINE = 2000
_COMPLAINT = re.compile(
    r"(?i)no ?such ?file|not ?found|ENOENT|(does not|doesn't) exist"
    r"|(cannot|can't|could not|couldn't|unable to|failed to) (open|find|access|read|cd|load|stat)"
)
_START = r"(?:/|\.\./)"
# In quotes, between colons, and as one word. Only the first two can hold a space.
_PATHS = (
    re.compile(rf"""['"`\u2018]({_START}[^'"`\u2019]+)"""),
    re.compile(rf"(?:^|: )({_START}[^:]+)(?=: |$)"),
    re.compile(rf"""(?:^|[\s(=]|file://)({_START}[^\s'"`:,()]*[^\s'"`:,().])"""),
)
_PROGRAMS = (
    re.compile(r"(?m)(?:sh|\d): ([\w.+-]+): (?:command )?not found$"),
    re.compile(r"(?m)(?:env|make(?:\[\d+\])?): ['\u2018]?([\w.+-]+)['\u2019]?: No such file"),
    re.compile(r"spawn(?:Sync)? ([\w.+-]+) ENOENT"),
)


def paths_in(output: str) -> list[str]:
    """The last complaint comes first, since it is the likeliest cause."""
    lines = filter(_COMPLAINT.search, (line[:_LONGEST_LINE] for line in reversed(output.splitlines())))
    found = (path for line in lines for pattern in _PATHS for path in pattern.findall(line))
    return [path for path in dict.fromkeys(found) if path.isprintable() and path.count("/") <= _MOST_PARTS][:_MOST]


def programs_in(output: str) -> list[str]:
    return list(dict.fromkeys(name for pattern in _PROGRAMS for name in pattern.findall(output)))[:_MOST]
