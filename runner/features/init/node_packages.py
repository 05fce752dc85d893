"""What a `package.json` says about the packages below it, and about its manager."""

import re

from runner.features.init.tree import ROOT, Folder, Tree, table, texts
from runner.features.init.workspaces import is_listed


def node_members(tree: Tree, folder: Folder) -> list[Folder]:
    if not tree.has(folder, "package.json"):
        return []
    declared = tree.json(folder / "package.json").get("workspaces")
    patterns = texts(table(declared).get("packages", declared))
    patterns += texts(tree.yaml(folder / "pnpm-workspace.yaml").get("packages"))
    if not patterns:
        return []
    manifests = [file for file in tree.below(folder) if file.name == "package.json" and file.parent != ROOT]
    return [folder / file.parent for file in manifests if is_listed(patterns, file)]


def named_manager(tree: Tree, folder: Folder) -> str:
    return str(tree.json(folder / "package.json").get("packageManager") or "")


def is_modern_yarn(tree: Tree, folder: Folder) -> bool:
    """Yarn 2 and later have other options, and other config."""
    is_named = re.match(r"yarn@(?![01]\.)\d", named_manager(tree, folder))
    return bool(is_named or tree.has(folder, ".yarnrc.yml") or "\n__metadata:" in tree.text(folder / "yarn.lock"))
