"""Which folders are members of a workspace, and so no projects of their own."""

import re

from pathspec import GitIgnoreSpec

from runner.features.init.tree import Folder, Tree, strings, table


def is_uv_member(tree: Tree, folder: Folder) -> bool:
    for parent in folder.parents:
        workspace = table(tree.toml(parent / "pyproject.toml"), "tool", "uv", "workspace")
        patterns = [*strings(workspace.get("members")), *(f"!{name}" for name in strings(workspace.get("exclude")))]
        if is_listed(patterns, folder.relative_to(parent) / "pyproject.toml"):
            return True
    return False


def is_listed(patterns: list[str], manifest: Folder) -> bool:
    """Whether a workspace's patterns for folders take in the folder of this file."""
    lines = []
    for pattern in patterns:
        negation = "!" if pattern.startswith("!") else ""
        lines.append(f"{negation}/{Folder(pattern.removeprefix('!'), manifest.name)}")
    try:
        return GitIgnoreSpec.from_lines(lines).match_file(str(manifest))
    except (ValueError, re.error):
        return False
