"""What set-up made, kept for later runs: the guest's home, and the files that it added to the workspace.

An environment fits a commit when every tracked file and folder that set-up read is unchanged. So one that holds
a copy of the project's own code, as after `pip install .`, is never used to check other code.
"""

import contextlib
import hashlib
import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.errors import RunnerError
from runner.files import private_folder, read_regular, remove_tree, unlinked_path, walk, write_atomically
from runner.models import Model
from runner.process import capture
from runner.sandbox.protocol import Mount
from runner.text import one_line
from runner.workspace.git import Git, GitError, nul_joined

Files = Mapping[str, str]
"""A commit's files with their modes and ids, its folders (ending in a slash) with their listings, and `WHOLE`."""
WHOLE = "//"

# These count whether or not set-up read them, since a new one changes what it would do.
_LOCK_FILE = re.compile(
    r"(^|/)([^/]*\.lock[bd]?|[^/]*[-.]lock\.(json|ya?ml)|pylock[^/]*\.toml|npm-shrinkwrap\.json|go\.(sum|mod|work)"
    r"|(requirements|constraints)[^/]*\.(txt|in)|pyproject\.toml|package\.json|Cargo\.toml|Gemfile|pom\.xml"
    r"|\.(python|node|ruby)-version|\.nvmrc|\.tool-versions|rust-toolchain(\.toml)?|\.npmrc|\.gitignore)$"
)
_COPY_TIMEOUT_S = 900


class Manifest(Model):
    inputs: dict[str, str]
    """The part of the commit's `Files` that set-up read or changed."""
    added: list[str]
    """The outermost untracked files and folders."""
    ignored_folders: list[str]
    """Those of ``added`` in which nothing can ever belong to a result."""
    changed: list[str]
    """Whatever git sees as changed, ignored files apart."""


@dataclass(frozen=True)
class Environment:
    folder: Path
    manifest: Manifest

    def fits(self, files: Files) -> bool:
        if any(files.get(path) != entry for path, entry in self.manifest.inputs.items()):
            return False
        added = set(self.manifest.added)
        inside = tuple(f"{path}/" for path in added)
        above = {str(parent) for path in added for parent in PurePosixPath(path).parents}
        return not any(path in added or path in above or path.startswith(inside) for path in files)

    def lay_home(self, home: Path, at: str, *, overlays: bool) -> Mount:
        if overlays:
            return Mount(source=self.folder / "home", target=at, writable=True, scratch=home)
        home.rmdir()
        copy(self.folder / "home", home)
        return Mount(source=home, target=at, writable=True)

    def lay_files(self, tree: Path, at: str, scratch: Path | None) -> list[Mount]:
        """Make ``tree`` look as set-up left it. With a ``scratch`` folder, ignored folders become overlays."""
        manifest = self.manifest
        mounts: list[Mount] = []
        for relative in [*(path for path in manifest.changed if path in manifest.inputs), *manifest.added]:
            stored, path = unlinked_path(self.folder / "files", relative), unlinked_path(tree, relative)
            if not stored or not path:
                continue
            remove_tree(path)
            if scratch and relative in manifest.ignored_folders:
                path.mkdir(parents=True)
                if _ignores_itself(stored):  # for the host's git, which does not see the overlay
                    (path / ".gitignore").write_text("*\n")
                changes = private_folder(scratch / str(len(mounts)))
                mounts.append(Mount(source=stored, target=f"{at}/{relative}", writable=True, scratch=changes))
            elif os.path.lexists(stored):
                path.parent.mkdir(parents=True, exist_ok=True)
                copy(stored, path)
        return mounts


def files_of(git: Git, commit: str) -> Files:
    files: dict[str, str] = {}
    listings: dict[str, list[str]] = {"./": []}
    for entry in git.fields("ls-tree", "-r", "-t", "-z", commit):
        details, _, path = entry.partition("\t")
        folder, _, name = path.rpartition("/")
        listings.setdefault(f"{folder or '.'}/", []).append(name)
        if " tree " not in details:
            files[path] = details
    return {**files, **{folder: _digest(names) for folder, names in listings.items()}, WHOLE: _digest(files)}


def key_for(recipe: object, files: Files) -> str:
    locks = {path: entry for path, entry in files.items() if _LOCK_FILE.search(path)}
    return _digest([recipe, locks])


def stored_under(cache: Path, key: str) -> Iterator[Environment]:
    for folder in sorted(cache.glob(f"{key}-*")):
        with contextlib.suppress(OSError, ValueError):  # `clean` has just taken it
            yield Environment(folder, Manifest(**json.loads((folder / "manifest.json").read_bytes())))


class Reads:
    """Which of a commit's files a guest reads, as their access times show."""

    def __init__(self, tree: Path, git_dir: Path, files: Files) -> None:
        self._tree = tree
        # Git can show any file of the commit, once it has been asked for a ref or for the index.
        self._git = [git_dir / "packed-refs", git_dir / "index"]
        canary = tree.with_name("canary")
        canary.write_bytes(b".")
        # A time is renewed only while it is old, and the runner has listed some of these folders itself.
        for path in (canary, *self._git, *(tree / name for name in files if name.endswith("/") and name != WHOLE)):
            with contextlib.suppress(FileNotFoundError):  # outside a sparse checkout
                os.utime(path, ns=(0, path.stat().st_mtime_ns))
        canary.read_bytes()
        self.are_recorded = canary.stat().st_atime > 0
        self._before = {name: _access_time(f"{tree}/{name}") for name in files if name != WHOLE}

    def so_far(self) -> list[str]:
        read = [name for name, time in self._before.items() if _access_time(f"{self._tree}/{name}") != time]
        return read if self.are_recorded and all(_access_time(path) == 0 for path in self._git) else [*read, WHOLE]


def store(git: Git, home: Path, *, files: Files, read: Collection[str], changed: Collection[str]) -> Environment:
    """Gather a stopped set-up's work beside its tree."""
    tree = git.work_tree
    assert tree
    folder = private_folder(tree.with_name("environment"))
    added = [path.removesuffix("/") for path in git.fields("ls-files", "--others", "--directory", "-z")]
    manifest = Manifest(
        inputs={path: files[path] for path in (*read, *changed) if path in files},
        added=added,
        ignored_folders=_wholly_ignored(git, tree, added),
        changed=list(changed),
    )
    for relative in [*added, *(path for path in changed if path in files)]:
        path, kept = unlinked_path(tree, relative), unlinked_path(folder / "files", relative)
        if path and kept and os.path.lexists(path):
            kept.parent.mkdir(parents=True, exist_ok=True)
            path.rename(kept)
    for entry in walk(home, unlock=True):
        if not (entry.is_symlink() or entry.is_file() or entry.is_dir()):
            os.unlink(entry.path)
    home.rename(folder / "home")
    write_atomically(folder / "manifest.json", json.dumps(manifest.model_dump()).encode())
    return Environment(folder, manifest)


def publish(environment: Environment, cache: Path, key: str) -> Environment:
    folder = private_folder(cache) / f"{key}-{_digest([environment.manifest.inputs, environment.manifest.added])[:8]}"
    if not folder.exists():
        environment.folder.rename(folder)
    return Environment(folder, environment.manifest)


def copy(source: Path, destination: Path) -> None:
    """Links stay links. Where the file system can share blocks, it does."""
    options = ["-a", "--reflink=auto"] if sys.platform == "linux" else ["-PRp"]
    done = capture(["cp", *options, "--", source, destination], timeout=_COPY_TIMEOUT_S)
    if done.returncode:
        cause = one_line(done.stderr.decode(errors="replace"))
        raise RunnerError("cannot_copy", f"the stored environment could not be copied: {cause}", "runner clean")


def _wholly_ignored(git: Git, tree: Path, paths: list[str]) -> list[str]:
    folders = [path for path in paths if (tree / path).is_dir() and not (tree / path).is_symlink()]
    try:
        named = git.run("check-ignore", "--no-index", "-z", "--stdin", stdin=nul_joined(f"./{f}" for f in folders))
    except GitError:
        named = b""  # its way of saying that none is
    ignored = os.fsdecode(named).split("\0")
    return [folder for folder in folders if f"./{folder}" in ignored or _ignores_itself(tree / folder)]


def _ignores_itself(folder: Path) -> bool:
    """A virtual environment brings its own rule."""
    return (read_regular(folder / ".gitignore", 4096) or b"").split()[-1:] == [b"*"]


def _access_time(path: Path | str) -> int | None:
    try:
        return os.lstat(path).st_atime_ns
    except OSError:
        return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
