"""A temporary copy of the user's checkout, in which commits are made while they go on working in theirs.

It has their config, refs and files, and links to all that git does not track, such as `node_modules`. Its branch and
its index are its own, so nothing that a hook or a kill leaves there needs taking back.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from runner.guest_tree import GuestTree
from runner.review.apply.file_swap import folders_above
from runner.units import MIB
from runner.workspace.git import Git, nul_joined
from runner.workspace.private_git import write_git_dir, write_refs
from runner.workspace.saving.snapshot import Change
from runner.workspace.source import Source
from runner.workspace.trial_merge import index_entries
from runner.workspace.user_repo.repository import Repository

_LARGEST_COPY = 10 * MIB
# The rest of a git directory is shared by links: hooks, git-crypt's keys, and whatever else tools keep there.
_GITS_OWN = re.compile(
    r"[A-Z_]+|index|config(\.worktree)?|objects|info|refs|packed-refs|reftable|logs|shallow|worktrees|commondir|gitdir"
    r"|locked|sequencer|rebase-.*|gc\..*|.*\.lock|runner-apply"
)
_NOT_CARRIED_OVER = re.compile(
    r"include(if)?\..*|core\.(bare|worktree|repositoryformatversion)|extensions\.(refstorage|worktreeconfig)"
)
_NAMES_A_SIGNING_FILE = re.compile(r"gpg\.(.+\.)?program|user\.signingkey")
_OWN_SETTINGS = {
    "core.repositoryformatversion": "1",
    # A copy keeps a file's size and time, so by those alone git need not read every file again.
    "core.checkstat": "minimal",
    "core.trustctime": "false",
    "core.splitindex": "false",
    "core.untrackedcache": "false",
    "index.sparse": "false",
}


class TemporaryCheckout:
    def __init__(self, repository: Repository, users_git: Git, folder: Path) -> None:
        self.repository = repository
        self._users_git = users_git
        self.checkout = GuestTree(repository.root)
        self.files = GuestTree(folder / (repository.root.name or "checkout"))
        self.git_dir = self.files.root / ".git"
        self.has_files = False
        self.written_folders: set[str] = set()
        """Those in or below which the result writes."""
        self.git = replace(users_git, cwd=self.files.root)
        """Runs hooks, and signs."""
        self.plumbing = Git(self.files.root, self.git_dir, self.files.root).with_user_config()

    def create(self, branch: str, onto: str, hooks: Path) -> None:
        repository = self.repository
        source = Source(kind="worktree", git_dir=repository.common_dir)
        head = f"ref: refs/heads/{branch}"
        write_git_dir(self.git_dir, source, borrows=[repository.common_dir / "objects"], head=head)
        self._write_config(hooks)
        self._copy_refs(branch, onto)
        for folder in (repository.git_dir, repository.common_dir):
            for name in os.listdir(folder):
                if not (_GITS_OWN.fullmatch(name) or os.path.lexists(self.git_dir / name)):
                    (self.git_dir / name).symlink_to(folder / name)
        for folder, name in (
            (repository.common_dir, "info/attributes"),
            (repository.common_dir, "info/exclude"),
            (repository.git_dir, "info/sparse-checkout"),
            (repository.git_dir, "index"),
        ):
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(folder / name, self.git_dir / name)
        self.plumbing.run("read-tree", "--reset", "-i", onto)

    def copy_files(self, touched: Collection[str]) -> None:
        """For hooks to run among. They see the user's uncommitted edits, and cannot stage them."""
        self.has_files = True
        self.written_folders = {".", *folders_above(touched)}
        for path in self.plumbing.fields("ls-files", "-z"):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self._copy_tracked(path)
        listing = self.repository.git.on(self.repository.root, self.git_dir / "index")
        untracked = [path.removesuffix("/") for path in listing.fields("ls-files", "--others", "--directory", "-z")]
        linked = list(self._around({*touched, *folders_above(touched)}, untracked))
        for path in linked:
            with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
                if os.path.basename(path) in (".gitattributes", ".gitignore"):  # git follows no link by these names
                    self.checkout.copy(path, self.files, path)
                else:
                    self._link(path)
        self.exclude(linked)
        git = self.git.without_hooks()
        git.run("update-index", "-q", "--ignore-submodules", "--refresh")
        edited = git.run("diff-files", "--name-only", "--ignore-submodules=all", "-z")
        git.run("update-index", "--assume-unchanged", "-z", "--stdin", stdin=edited)

    def stage(self, changed: Mapping[str, Change]) -> None:
        self.plumbing.run("update-index", "--replace", "-z", "--index-info", stdin=index_entries(changed))
        if not self.has_files:
            return
        for path, change in changed.items():
            if change.status == "D":
                self.files.remove(path)
        written = nul_joined(path for path, change in changed.items() if change.status != "D")
        self.git.without_hooks().run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=written)

    def _copy_tracked(self, path: str) -> None:
        entry = self.checkout.entry(path)
        if entry and entry.is_folder:  # a submodule, which without its `.git` git takes for one that is not checked out
            self.files.make_folder(path)
            for inner in self.checkout.entries(path):
                if inner.name != ".git":
                    self._link(inner.path)
        elif entry and entry.stat.st_size > _LARGEST_COPY:
            self._link(path)
        elif entry:
            self.checkout.copy(path, self.files, path)

    def _around(self, written: Collection[str], paths: list[str]) -> Iterator[str]:
        """The same files, with a folder given by its entries where the result writes into it."""
        while paths:
            if (path := paths.pop()) in written:
                paths += [entry.path for entry in self.checkout.entries(path) if entry.name != ".git"]
            else:
                yield path

    def exclude(self, paths: list[str]) -> None:
        with (self.git_dir / "info/exclude").open("ab") as excludes:
            excludes.writelines(os.fsencode(f"\n/{_as_pattern(path)}") for path in paths)

    def _link(self, path: str) -> None:
        self.files.make_link(path, str(self.checkout.root / path))

    def _write_config(self, hooks: Path) -> None:
        """All that holds in the checkout is written out, since an `includeIf` would not match this folder."""
        root = self.repository.root
        fields = self._users_git.fields("config", "--list", "--show-scope", "-z")
        settings: list[tuple[str, str]] = [("lfs.storage", str(self.repository.common_dir / "lfs"))]
        for scope, entry in zip(fields[::2], fields[1::2], strict=True):
            key, has_value, value = entry.partition("\n")
            if scope == "command":
                if key == "core.hookspath":  # from the environment, which outranks any file
                    self.git = self.git.with_config({"core.hooksPath": str(hooks)})
            elif key == "lfs.storage":
                settings.append((key, str(self.repository.common_dir / value)))
            elif _NAMES_A_SIGNING_FILE.fullmatch(key) and _is_file_in(root, key, value):
                settings.append((key, str(root / value)))
            elif not _NOT_CARRIED_OVER.fullmatch(key):
                settings.append((key, value if has_value else "true"))
        settings += [*_OWN_SETTINGS.items(), ("core.hookspath", str(hooks))]
        (self.git_dir / "config").write_bytes(os.fsencode("".join(_config_entry(*pair) for pair in settings)))

    def _copy_refs(self, branch: str, onto: str) -> None:
        refs = {}
        for row in self.repository.git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)").split("\n"):
            name, commit, target = row.split(" ")
            if target:
                GuestTree(self.git_dir).write(name, os.fsencode(f"ref: {target}\n"))
            elif name != "refs/stash":
                refs[name] = commit
        write_refs(self.git_dir, refs | {f"refs/heads/{branch}": onto})


def _is_file_in(root: Path, key: str, value: str) -> bool:
    is_looked_up = key.endswith(".program") and "/" not in value
    return not is_looked_up and os.path.isfile(root / value)


def _config_entry(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, has_subsection, name = rest.rpartition(".")
    heading = f"{section} {_quoted(subsection)}" if has_subsection else section
    return f"[{heading}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _as_pattern(path: str) -> str:
    return re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", path))
