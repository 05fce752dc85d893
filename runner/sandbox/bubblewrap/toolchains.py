"""Finding the user's own toolchains from PATH, without the files that live beside them.

Only folders that hold programs and libraries are taken, each by name. So `~/.cargo/bin` is mounted, and
`~/.cargo/credentials.toml` is not.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.sandbox.bubblewrap.credential_files import blanks
from runner.sandbox.protocol import GUEST_HOME, GUEST_SUPPORT, GUEST_WORKSPACE, Mount
from runner.store.places import is_same_place, lies_in, relative_within

SYSTEM_ROOTS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store")
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_NEVER = ("/proc", "/sys", "/dev", "/mnt/c", "/snap", "/run/wrappers", GUEST_HOME, GUEST_SUPPORT)

_PROGRAM_FOLDERS = frozenset({"bin", "sbin", "shims", "condabin"})
_BESIDE_PROGRAMS = (
    *("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"),
    # Version managers: pyenv, rbenv, nvm, asdf, mise, volta, Homebrew.
    *("shims", "versions", "version", "plugins", "pyenv.d", "rbenv.d", "installs", "tools", "Cellar", "opt"),
)
# Installations that need more of their root, by a name that marks them.
_BESIDE_BY_MARK = {
    "go.env": ("go.env", "src", "pkg", "VERSION"),
    "conda-meta": ("conda-meta", "ssl/cacert.pem", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"),
    "lib/jrt-fs.jar": ("conf", "jmods", "release"),
    "jre/lib/rt.jar": ("jre", "release"),
    "bin/m2.conf": ("boot", "conf/logging"),
    "asdf.sh": ("defaults", "help.txt", "version.txt"),
}
# Where a program keeps its versions: the variable that says so, the default, and the parts to mount.
_MANAGED_ELSEWHERE = {
    "rustup": ("RUSTUP_HOME", ".rustup", ("toolchains", "settings.toml")),
    "asdf": ("ASDF_DATA_DIR", ".asdf", ("installs", "plugins", "shims")),
    "mise": ("MISE_DATA_DIR", ".local/share/mise", ("installs", "plugins", "shims")),
    "volta": ("VOLTA_HOME", ".volta", ("tools",)),
}
# These download what a project asks for. So they get a folder in the guest's home, which starts with the host's.
_DOWNLOADED_ON_DEMAND = {
    "uv": ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", ("*-*",)),
    "corepack": ("COREPACK_HOME", ".cache/node/corepack", ("v1/*/*", "lastKnownGood.json")),
}
_XDG_FOLDERS = {".local/share/": "XDG_DATA_HOME", ".cache/": "XDG_CACHE_HOME"}
_HOMES = ("JAVA_HOME", "GOROOT")
_PASSED_VARIABLES = (
    *("PYENV_ROOT", "PYENV_VERSION", "RBENV_ROOT", "RBENV_VERSION", "RUSTUP_TOOLCHAIN"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", *_HOMES),
)
_LANGUAGES = ("python", "python3", "uv", "node", "npm", "pnpm", "yarn", "bun", "cargo", "go", "ruby", "java", "cc")
# Where version managers keep the choice that their shims follow.
_CHOSEN_VERSIONS = (".pyenv/version", ".rbenv/version", ".rustup/settings.toml")
_MOST_HOPS = 40

_Layout = tuple[str, str, tuple[str, ...]]


@dataclass
class Toolchains:
    mounts: list[Mount]
    path: list[str]
    env: dict[str, str]
    fingerprint: str
    """Changes when a language's own programs do, but not with the order or the extras of one shell's PATH."""
    checkout: Path | None = None
    """Set when a virtual environment is in use, which may hold the checkout's path."""
    files: dict[str, str] = field(default_factory=dict)
    """The text of files that the guest gets in place of the host's, by their paths in the guest."""
    downloads: list[str] = field(default_factory=list)
    """The targets of the mounts in the guest's home that its own downloads will lie beside."""
    overlays_downloads: bool = False
    """uv writes in a Python that it is asked to install and has already."""


def find_toolchains(
    hidden: Sequence[Path], checkout: Path | None, environment: Mapping[str, str] = os.environ
) -> Toolchains:
    finder = _Finder(Path(environment.get("HOME") or Path.home()), hidden, checkout)
    entries = [os.path.normpath(entry) for entry in environment.get("PATH", "").split(":") if entry.startswith("/")]
    path = [seen for entry in dict.fromkeys([*entries, *_SYSTEM_PATH]) if (seen := finder.take_path_entry(Path(entry)))]
    env = {name: environment[name] for name in _PASSED_VARIABLES if environment.get(name)}
    for variable in (name for name in _HOMES if env.get(name, "").startswith("/")):
        finder.take_path_entry(Path(os.path.normpath(env[variable]), "bin"))
    if str(finder.home / ".local/bin") in path:
        env["PYTHONUSERBASE"] = str(finder.home / ".local")
    files: dict[str, str] = {}
    for program, root, (variable, _, parts) in _in_use(_MANAGED_ELSEWHERE, path, finder.home, environment):
        env[variable] = str(root)
        finder.roots.add(root)
        for part in parts:
            finder.take(root / part)
        if program in ("asdf", "mise"):
            from runner.sandbox.bubblewrap.version_managers import asdf_choice, mise_choice

            choice = (asdf_choice if program == "asdf" else mise_choice)(finder.home, checkout, environment)
            env |= choice.env
            files |= choice.files
    in_home = []
    for _, root, (_, default, patterns) in _in_use(_DOWNLOADED_ON_DEMAND, path, finder.home, environment):
        if finder.take(root):  # the host's virtual environments lead there
            files[f"{GUEST_HOME}/{default}/.keep"] = ""
            downloads = sorted(found for pattern in patterns for found in root.glob(pattern) if not found.is_symlink())
            in_home += [Mount(it.resolve(), f"{GUEST_HOME}/{default}/{it.relative_to(root)}") for it in downloads]
    if any(mount.target.endswith("/lastKnownGood.json") for mount in in_home):
        env["COREPACK_DEFAULT_TO_LATEST"] = "0"  # or it would write there after each download
    mounts = [*(Mount(source=source, target=str(target)) for target, source in finder.outermost()), *in_home]
    uses_virtualenv = any(mount.target.endswith("/pyvenv.cfg") for mount in mounts)
    return Toolchains(
        mounts=mounts,
        path=path,
        env=env,
        fingerprint=_fingerprint(path, env, finder.home, [*files.items(), *(mount.target for mount in in_home)]),
        checkout=checkout if uses_virtualenv else None,
        files=files | blanks(finder.roots, [*mounts, *system_mounts()]),
        downloads=[mount.target for mount in in_home if mount.source.is_dir()],
    )


def system_mounts() -> list[Mount]:
    roots = [root for root in SYSTEM_ROOTS if os.path.isdir(root) and not os.path.islink(root)]
    return [Mount(source=Path(root), target=root) for root in roots]


def _in_use(
    managers: Mapping[str, _Layout], path: list[str], home: Path, environment: Mapping[str, str]
) -> Iterator[tuple[str, Path, _Layout]]:
    """Each that is on PATH, or whose shims are, with its folder."""
    for program, layout in managers.items():
        variable, default, _ = layout
        root = home / default
        for usual, moved in _XDG_FOLDERS.items():
            if default.startswith(usual) and environment.get(moved):
                root = Path(environment[moved], default.removeprefix(usual))
        root = Path(environment.get(variable) or root)
        is_on_path = str(root / "shims") in path or any(os.path.exists(f"{entry}/{program}") for entry in path)
        if is_on_path and root.is_absolute() and os.path.isdir(root):
            yield program, root, layout


def _fingerprint(path: list[str], env: dict[str, str], home: Path, choices: Sequence[object]) -> str:
    programs = filter(None, (shutil.which(name, path=":".join(path)) for name in _LANGUAGES))
    files = [*map(Path, programs), *(home / name for name in _CHOSEN_VERSIONS)]
    states = [(str(file.resolve()), file.stat().st_mtime_ns) for file in files if os.path.exists(file)]
    return hashlib.sha256(repr([states, sorted(env.items()), *choices]).encode()).hexdigest()


def _is_under(path: Path, roots: Sequence[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{root}/" for root in roots))


class _Finder:
    def __init__(self, home: Path, hidden: Sequence[Path], checkout: Path | None) -> None:
        self.home = home
        self._hidden = [home.resolve(), *hidden, *([checkout] if checkout else [])]
        self._checkout = checkout
        self._found: dict[Path, Path] = {}
        self._visited: set[Path] = set()
        self.roots = {Path("/usr")}
        """Of the installations that were taken."""

    def take_path_entry(self, folder: Path) -> str | None:
        """Mount what a PATH entry needs, and return the entry as the guest should have it."""
        if not os.path.isdir(folder):
            return None
        if self._checkout and self._is_project_file(folder):
            inside = relative_within(folder, self._checkout)
            return os.path.normpath(f"{GUEST_WORKSPACE}/{inside}") if inside else None
        if _is_under(folder, SYSTEM_ROOTS) and not _is_under(folder, ["/usr/local"]):
            return str(folder)
        return str(folder) if self._take_programs(folder, follow_links=True) else None

    def take(self, path: Path) -> bool:
        """Mount a path where it is. Return whether the guest will have it."""
        if _is_under(path, SYSTEM_ROOTS) or path in self._found:
            return True
        if not os.path.exists(path) or _is_under(path, [*_NEVER, GUEST_WORKSPACE]) or self._is_project_file(path):
            return False
        source = path.resolve()
        if self.shows_hidden(source) or len(path.parts) < 3:
            return False
        if not (source.is_dir() or source.is_file()):
            return False
        self._found[path] = source
        return True

    def shows_hidden(self, source: Path) -> bool:
        return any(lies_in(place, source) for place in self._hidden)

    def outermost(self) -> list[tuple[Path, Path]]:
        return [item for item in self._found.items() if not any(parent in self._found for parent in item[0].parents)]

    def _is_project_file(self, path: Path) -> bool:
        """Whether this is the checkout's own, as opposed to part of a virtual environment that lies in it."""
        if not self._checkout:
            return False
        if path.is_symlink():  # what counts is where the link itself is
            parent = relative_within(path.parent, self._checkout)
            inside = parent / path.name if parent else None
        else:
            inside = relative_within(path, self._checkout)
        if inside is None:
            return False
        return not any(os.path.exists(self._checkout / folder / "pyvenv.cfg") for folder in inside.parents[:-1])

    def _take_programs(self, folder: Path, *, follow_links: bool) -> bool:
        if not self.take(folder):
            return False
        self.roots.add(folder.parent)
        if folder not in self._visited and folder.name in _PROGRAM_FOLDERS and not _is_under(folder, SYSTEM_ROOTS):
            self._visited.add(folder)
            self._take_installation(folder.parent)
        if follow_links and os.access(folder, os.R_OK):
            for entry in os.scandir(folder):
                if entry.is_symlink():
                    self._take_link_chain(Path(entry.path))
        return True

    def _take_installation(self, root: Path) -> None:
        if is_same_place(root, self.home):
            return  # ~/bin is no installation: ~/lib and ~/tools are the user's own files
        # ~/.local/share is where programs keep the user's data, logins too.
        parts = [*_BESIDE_PROGRAMS, *(() if is_same_place(root, self.home / ".local") else ("share",))]
        parts += [part for mark, more in _BESIDE_BY_MARK.items() if os.path.exists(root / mark) for part in more]
        for part in parts:
            self.take(root / part)
        if os.path.exists(root / "pyvenv.cfg"):
            self._take_link_chain(root / "bin/python")

    def _take_link_chain(self, link: Path) -> None:
        # A link to a file that is no program, such as a key, brings nothing in.
        if not (os.path.isfile(link) and os.access(link, os.X_OK)):
            return
        for _ in range(_MOST_HOPS):
            if not link.is_symlink():
                return
            link = Path(os.path.normpath(link.parent / link.readlink()))
            if "node_modules" in link.parts:
                self.take(Path(*link.parts[: link.parts.index("node_modules") + 1]))
            elif link.parent.name in _PROGRAM_FOLDERS or link.parent.name == "libexec":
                self._take_programs(link.parent, follow_links=False)
            else:
                self.take(link)
