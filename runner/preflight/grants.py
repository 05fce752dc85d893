"""Preflight for what a guest is granted beyond its workspace: mounts, files and variables."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from runner.agents import registry
from runner.config.values import SANDBOX_VARIABLES
from runner.errors import Refusal
from runner.files import decode_as_saved
from runner.guest_tree import GuestTree
from runner.sandbox.protocol import GUEST_HOME, GUEST_SUPPORT, GUEST_WORKSPACE, Mount
from runner.store.home import Home
from runner.store.places import lies_in, mounted_in
from runner.units import KIB, MIB, format_size

if TYPE_CHECKING:
    from runner.workspace.user_repo.repository import Repository

_KERNEL = (Path("/proc"), Path("/sys"), Path("/dev"))
_INSTRUCTIONS_LIMIT = 32 * KIB
_INCLUDED_LIMIT = 100 * MIB
_MOST_INCLUDED = 1000


def hidden_places(home: Home) -> dict[Path, str]:
    """What no guest may see, with the words for each."""
    places = {
        Path.home(): "your home folder",
        **registry.private_places(),
        home.root: "the runner's state",
    }
    return {path.resolve(): words for path, words in places.items()}


def check_shared(path: Path, flag: str, home: Home) -> Path:
    """The real path behind something that the user wants the guest to see."""

    def refusal(cause: str, fix: str = "name a narrower folder") -> Refusal:
        return Refusal("bad_mount", f"{flag} {path} {cause}", fix)

    if not os.path.exists(path):
        raise refusal("does not exist", "check the path")
    source = path.resolve()
    for place, words in hidden_places(home).items():
        if lies_in(place, source):
            raise refusal(f"{'is' if lies_in(source, place) else 'holds'} {words}")
    harmless_state = [home.runs, home.root / "worktrees", home.root / "kept"] if flag == "--ro" else []
    for shown in (source, *mounted_in(source)):
        subject = "" if shown == source else f"holds the mount {shown}, which "
        if lies_in(shown, home.root) and not any(lies_in(shown, folder) for folder in harmless_state):
            raise refusal(f"{subject}is part of the runner's state", "name another folder")
        if any(lies_in(shown, folder) for folder in _KERNEL):
            raise refusal(f"{subject}belongs to the kernel, and would show the host", "name an ordinary folder")
    if not os.access(source, os.R_OK):
        raise refusal("cannot be read", "check its permissions")
    logins = [place.stat() for place in registry.private_places() if os.path.isfile(place)]
    for name, status in _everything_in(source):
        if any(os.path.samestat(status, login) for login in logins):
            raise refusal(f"holds {source / name}, a hard link to your login")
        # Mounting read-only does not stop a guest from talking through one of these.
        if stat.S_ISSOCK(status.st_mode) or (stat.S_ISFIFO(status.st_mode) and flag != "--workspace"):
            kind = "socket" if stat.S_ISSOCK(status.st_mode) else "FIFO"
            raise refusal(f"holds the {kind} {source / name}, through which the guest could reach a host program")
    return source


def _everything_in(source: Path) -> Iterator[tuple[str, os.stat_result]]:
    yield ".", source.lstat()
    for entry in GuestTree(source).walk():
        yield entry.path, entry.stat


def read_only_mount(path: str, home: Home) -> Mount:
    source = check_shared(Path(path), "--ro", home)
    for own in map(Path, (GUEST_HOME, GUEST_SUPPORT, GUEST_WORKSPACE)):
        if own.is_relative_to(path) or Path(path).is_relative_to(own):
            fix = "make a link to it somewhere else, and mount the link"
            raise Refusal("bad_mount", f"--ro {path} would cover the guest's own {own}", fix)
    return Mount(source=source, target=path)


def skill_mount(name: str, agent: str, home: Home) -> Mount:
    places = [Path(name)] if "/" in name else [folder / name for folder in registry.skill_folders(agent)]
    folder = next((place for place in places if os.path.isfile(place / "SKILL.md")), None)
    if folder is None:
        message = f"--skill {name}: there is no SKILL.md in {' or '.join(map(str, places))}"
        raise Refusal("bad_skill", message, "check the name, or give the skill's folder")
    return Mount(source=check_shared(folder, "--skill", home), target=f"{GUEST_HOME}/.agents/skills/{folder.name}")


def instructions(path: str, home: Home) -> str:
    source = check_shared(Path(path), "--instructions", home)
    if not source.is_file() or source.stat().st_size > _INSTRUCTIONS_LIMIT:
        message = f"--instructions {path} is not a file of at most {format_size(_INSTRUCTIONS_LIMIT)}"
        raise Refusal("bad_instructions", message, "shorten it, or mount it with --ro")
    return decode_as_saved(source.read_bytes(), path).strip()


def included_files(repository: "Repository", patterns: list[str], home: Home) -> dict[str, Path]:
    if not repository.checkout:
        return {}
    # From a file, since git keeps an argument's trailing spaces. A copy, since these are the lines that trust covers.
    # Git drops one byte-order mark and one CR a line, so ours keep it from taking those of a pattern.
    with tempfile.NamedTemporaryFile(prefix="runner-include-", buffering=0) as copy:
        copy.write("".join(f"{line}\r\n" for line in ("\ufeff", *patterns)).encode(errors="surrogateescape"))
        listed = repository.git.fields("ls-files", "--others", "--ignored", "-z", f"--exclude-from={copy.name}")
    names = [name for name in listed if (repository.root / name).is_file()]
    if len(names) > _MOST_INCLUDED or sum((repository.root / name).stat().st_size for name in names) > _INCLUDED_LIMIT:
        message = f".worktreeinclude names more than {_MOST_INCLUDED} files or {format_size(_INCLUDED_LIMIT)}"
        raise Refusal("bad_include", message, "have set-up make dependencies, and mount data with --ro")
    return {name: check_shared(repository.root / name, ".worktreeinclude:", home) for name in names}


class Variable(NamedTuple):
    name: str
    value: str


def variable(entry: str) -> Variable:
    name, has_value, value = entry.partition("=")
    if re.fullmatch(SANDBOX_VARIABLES, name) or name in registry.reserved_variables():
        raise Refusal("bad_variable", f"--env {name}: the sandbox decides this variable", "leave it out")
    if not has_value and name not in os.environ:
        raise Refusal("bad_variable", f"--env {name}: it is not set here", f"export it, or write --env {name}=VALUE")
    return Variable(name, value if has_value else os.environ[name])
