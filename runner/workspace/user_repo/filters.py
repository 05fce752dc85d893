"""Files under a git filter, such as LFS or git-crypt. None of the user's runs for a guest, or on its work."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from runner.files import remove_tree
from runner.text import one_line, some_of
from runner.units import MIB
from runner.workspace.git import Git, nul_joined
from runner.workspace.lfs import LfsStore, is_pointer
from runner.workspace.private_git import write_git_dir
from runner.workspace.run_workspace import Workspace
from runner.workspace.source import Source

_NAMED = re.compile(r"^[ \t]*[^#\s].*?[ \t]filter=(\S+)", re.MULTILINE)
_NO_FILTER = ("unspecified", "unset", "set", "")


def filters_of(workspace: Workspace, paths: Collection[str], *indexes: Path) -> dict[str, str]:
    """The filter of each path that has one, by the user's own attributes and those in any of the indexes."""
    if not paths:
        return {}
    # Not the staging repository, where the user's attributes would change how files are stored.
    folder = workspace.paths.private / "attributes"
    source = workspace.source
    remove_tree(folder)
    write_git_dir(
        folder, Source(kind="scratch", object_format=source.object_format), borrows=[workspace.staging_dir / "objects"]
    )
    (folder / "info/attributes").write_text(source.attributes)
    (folder / "global-attributes").write_text(source.global_attributes)
    git = Git.at(folder).with_config({"core.attributesFile": "global-attributes"})
    found: dict[str, str] = {}
    for index in indexes:
        found |= filter_names(git.with_index(index), paths, "--cached")
    return found


def filter_names(git: Git, paths: Iterable[str], *options: str) -> dict[str, str]:
    """The filter of each path that has one."""
    whole = git.with_config({"core.sparseCheckout": "false"})  # or git reads no attributes outside the cone
    answer = whole.fields("check-attr", *options, "-z", "--stdin", "filter", stdin=nul_joined(paths))
    return {path: name for path, name in zip(answer[::3], answer[2::3], strict=True) if name not in _NO_FILTER}


def describe_filters(workspace: Workspace) -> list[str]:
    """What the guest sees of each filter's files, as sentences for both the user and the agent."""
    source = workspace.source
    tracked = workspace.staging.on(workspace.tree, workspace.base_index).fields("ls-files", "-z")
    attribute_files = (path for path in tracked if path == ".gitattributes" or path.endswith("/.gitattributes"))
    texts = [source.attributes, *(os.fsdecode(workspace.files.read(path, MIB) or b"") for path in attribute_files)]
    # A filter that the user has named for all their repositories counts only where it covers a file.
    covered: dict[str, list[str]] = {name: [] for text in texts for name in _NAMED.findall(text)}
    if covered or _NAMED.search(source.global_attributes):
        for path, name in filters_of(workspace, tracked, workspace.base_index).items():
            covered.setdefault(name, []).append(path)
    return [
        _describe_lfs(workspace, paths) if name == "lfs" else _describe(name, paths) for name, paths in covered.items()
    ]


def _describe_lfs(workspace: Workspace, paths: list[str]) -> str:
    lfs = LfsStore.of(workspace.source)
    filled = lfs.fillable(workspace.staging.on(workspace.tree, workspace.base_index)) if lfs else {}
    pointers = [path for path in paths if path not in filled and is_pointer(workspace.files, path)]
    saved = "what is written to a Git LFS file in the sandbox is saved unfiltered, and not as a pointer"
    if pointers:
        return f"these Git LFS files are pointers, since the checkout lacks their content: {some_of(pointers)}; {saved}"
    return saved


def _describe(name: str, paths: list[str]) -> str:
    if "crypt" in name:
        seen = f"files under the git filter {one_line(name)} are encrypted"
    else:
        seen = f"files under the git filter {one_line(name)} are as git stores them, not as a checkout shows them"
    examples = f" ({some_of(paths)})" if paths else ""
    return f"{seen}{examples}; the filter does not run in the sandbox, so what is written there is saved unfiltered"
