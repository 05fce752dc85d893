"""Git directories that the runner writes from nothing: no hooks, no remotes, none of the user's config."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.sandbox.protocol import GUEST_SUPPORT, Mount
from runner.workspace.git import GitError
from runner.workspace.source import Source

GUEST_GIT = f"{GUEST_SUPPORT}/git"


def write_git_dir(
    path: Path,
    source: Source,
    *,
    borrows: Sequence[Path | str] = (),
    head: str = "ref: refs/heads/main",
    bare: bool = False,
) -> None:
    """``borrows`` are object folders, as whoever uses this directory sees them."""
    for folder in ("objects/info", "objects/pack", "refs/heads", "info"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    (path / "HEAD").write_bytes(os.fsencode(f"{head}\n"))
    (path / "config").write_text(_config(source, bare))
    (path / "info/exclude").write_text(source.excludes)
    if borrows:
        (path / "objects/info/alternates").write_bytes(b"".join(map(_alternates_line, borrows)))
    if source.sparse_patterns:
        (path / "info/sparse-checkout").write_text(source.sparse_patterns)
    if source.kind == "worktree" and source.git_dir and (source.git_dir / "shallow").is_file():
        shutil.copyfile(source.git_dir / "shallow", path / "shallow")


def tried_to_fetch(error: GitError) -> bool:
    """Whether git missed an object of a partial clone. It then names the remote's address."""
    return f"'{os.devnull}'" in error.message


def remove_torn_objects(path: Path) -> None:
    """Git takes an object for stored once its file exists, even an empty one that a power cut has left."""
    for file in (path / "objects").glob("*/*"):
        if file.parent.name != "info" and file.is_file() and not file.stat().st_size:
            file.unlink()


def write_refs(path: Path, refs: Mapping[str, str]) -> None:
    (path / "packed-refs").write_bytes(b"".join(os.fsencode(f"{commit} {name}\n") for name, commit in refs.items()))


def guest_gitconfig(source: Source) -> str:
    name = json.dumps(source.user_name, ensure_ascii=False)
    email = json.dumps(source.user_email, ensure_ascii=False)
    return f"[user]\n\tname = {name}\n\temail = {email}\n[safe]\n\tdirectory = *\n[init]\n\tdefaultBranch = main\n"


def copy_index(index: Path, git_dir: Path) -> None:
    """For a guest."""
    shutil.copy2(index, git_dir / "index")
    with (git_dir / "config").open("a") as config:
        # The index was written under another user id. Otherwise the guest's git would read every file again.
        config.write("[core]\n\tcheckStat = minimal\n")


def history_mounts(objects: Path, target: str) -> list[Mount]:
    """For a guest that may read all of a repository's objects."""
    borrowed = (Mount(source=folder, target=str(folder)) for folder in borrowed_object_folders(objects))
    return [Mount(source=objects.resolve(), target=target), *borrowed]


def borrowed_object_folders(objects: Path) -> list[Path]:
    """The folders that a clone made with --reference or --shared takes objects from."""
    found: list[Path] = []
    pending = [objects]
    while pending:
        listing = (folder := pending.pop()) / "info/alternates"
        for line in os.fsdecode(listing.read_bytes()).splitlines() if listing.is_file() else ():
            other = (folder / line).resolve()
            if line and not line.startswith("#") and other.is_dir() and other not in (objects, *found):
                found.append(other)
                pending.append(other)
    return found


def _config(source: Source, bare: bool) -> str:
    # No extension that is not needed, since other readers refuse one that they do not know.
    extensions = {} if source.object_format == "sha1" else {"objectFormat": source.object_format}
    core = {
        "repositoryFormatVersion": 1 if extensions else 0,
        "bare": bare,
        "fileMode": True,
        "logAllRefUpdates": not bare,
        "sparseCheckout": bool(source.sparse_patterns),
        "sparseCheckoutCone": source.sparse_cone,
        # Git looks for these two in the home folder even when it is told to read no config from there.
        "attributesFile": os.devnull,
        "excludesFile": os.devnull,
    }
    sections: dict[str, Mapping[str, object]] = {"core": core, "extensions": extensions, "gc": {"auto": 0}}
    if source.partial:  # so that git accepts missing objects, with nowhere to fetch them
        # With no address, git would take the name for a path, which can lie among a guest's files.
        sections['remote "absent"'] = {"url": os.devnull, "promisor": True, "skipFetchAll": True}
    return "".join(
        f"[{name}]\n" + "".join(f"\t{key} = {json.dumps(value)}\n" for key, value in values.items())
        for name, values in sections.items()
    )


def _alternates_line(folder: Path | str) -> bytes:
    """Quoted only where it must be, since no reader but git itself takes quotes off."""
    path = os.fsencode(folder)
    if b"\n" not in path:
        return path + b"\n"
    escaped = path.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
    return b'"' + escaped + b'"\n'
