"""Which of the user's hooks and filters a result has a hand in. Those must not run while it is committed."""

import glob
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from runner.guest_tree import GuestTree
from runner.review.apply.script_text import globs_in, installs_project, mentions_package_script, runs_package_script
from runner.text import one_line
from runner.units import KIB
from runner.workspace.user_repo.repository import Repository

# A hook can run git itself, so this is more than `git commit` calls.
HOOKS = (
    *("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-index-change", "reference-transaction"),
    *("post-checkout", "post-merge", "post-rewrite", "pre-merge-commit", "pre-push", "pre-rebase", "pre-auto-gc"),
    *("applypatch-msg", "pre-applypatch", "post-applypatch"),
)
_NODE = r"npm|npx|pnpm|yarn|bunx?|run-[sp]|lint-staged|commitlint"
# Programs that a hook hands over to: the words that show one, the files that tell it what to run, and more such files.
_RUNNERS = (
    (r"pre.commit|prek", (".pre-commit-config.yaml",), r"\.pre-commit-config\.ya?ml|prek\.toml|pre_commit(/.*|\.py)"),
    (r"lefthook", ("lefthook.yml", ".lefthook.yml"), r"\.?lefthook.*|\.config/lefthook.*"),
    (
        _NODE,
        (),
        r"(.*/)?(package\.json|\.lintstagedrc.*|([^/]*\.config|\.[^/]*rc)\.[cm]?[jt]s|node_modules/.*)"
        r"|\.(npmrc|yarnrc.*|yarn/.*|pnpmfile\.cjs)",
    ),
    (r"node_modules", (), r"node_modules(/.*)?"),
    (
        r"uvx?|pdm|hatch|poetry",
        (),
        r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|(uv|hatch|poetry)\.toml|(uv|pdm|poetry)\.lock|(hatch|pdm)_build\.py)"
        r"|\.python-version|\.venv(/.*)?",
    ),
    (r"lfs", (), r"\.lfsconfig"),  # it names the server to which the pre-push hook uploads
    (r"make", ("Makefile",), r"(gnu)?makefile|.*\.mk"),
    (r"just", ("justfile",), r"\.?justfile"),
)
_RECIPES = re.compile(r"(gnu)?makefile|.*\.mk|\.?justfile", re.IGNORECASE)
_SCRIPT_ENDINGS = (".sh", ".bash", ".zsh", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl")
_SCRIPT_LIMIT = 256 * KIB
_MOST_HOPS = 40


@dataclass(frozen=True)
class Cause:
    """Why a hook or a filter must not run."""

    path: str
    """The one that the result changes, or else the script that installs the project."""
    installs: bool = False

    def __str__(self) -> str:
        if self.installs:
            return f"{one_line(self.path)} installs the project, which would build the result's code on this machine"
        return f"the result changes {one_line(self.path)}"


class ChangedPrograms:
    """Follows what a hook would run, in the checkout as it is now, to a path that the result writes."""

    def __init__(self, repository: Repository, touched: Collection[str]) -> None:
        self._repository = repository
        self._root = repository.root
        self._touched = {path.casefold(): path for path in touched}  # some file systems ignore case

    def hooks_in(self, folder: Path) -> dict[str, Cause | None]:
        """Each hook that must not run, with the cause if it is one that the user would miss."""
        # Husky points git at .husky/_, whose scripts call those in .husky. Shared hooks often call a repository's own.
        folders = [folder, *([folder.parent] if folder.name == "_" else []), self._repository.common_dir / "hooks"]
        shared = next(filter(None, map(self._helper_in, folders)), None)
        found: dict[str, Cause | None] = {}
        for name in HOOKS:
            files = [place / name for place in folders]
            is_there = os.path.lexists(folder / name)
            if changed := self._through(files) or shared:
                # One that is not there now must not run either, since the result could put it there.
                found[name] = Cause(changed) if is_there or Path(changed).name == name else None
            elif is_there and (cause := self._installer_among(files)):
                found[name] = cause
        return found

    def filters(self) -> dict[str, Cause]:
        """Each filter that the result could call up, or whose program it changes."""
        attributes = next((path for key, path in self._touched.items() if Path(key).name == ".gitattributes"), None)
        found = {}
        for key, command in self._repository.config.items():
            match = re.fullmatch(r"filter\.(.+)\.(clean|smudge|process)", key)
            if not match:
                continue
            files = list(self._named_in(command, self._root))
            if changed := attributes or self._through(files):
                found[match[1]] = Cause(changed)
            elif cause := self._installer_among(files):
                found[match[1]] = cause
        return found

    def _helper_in(self, folder: Path) -> str | None:
        """A changed file among the hooks that is no hook itself. Any of them may load it."""
        real = Path(os.path.realpath(folder))
        if real == self._root or not real.is_relative_to(self._root):
            return None
        prefix = f"{real.relative_to(self._root)}/".casefold()
        inside = ((key.removeprefix(prefix), path) for key, path in self._touched.items() if key.startswith(prefix))
        return next((path for name, path in inside if name.removeprefix("_/") not in HOOKS), None)

    def _through(self, files: list[Path]) -> str | None:
        """A changed path that these programs would run, or be steered by."""
        pending = list(files)
        for script, text in self._scripts(files):
            # A hook's own folder is safe: a change there is a helper's, or the hook runs from the user's checkout.
            for folder, pattern in self._globbed(script, text, own_folder=script not in files):
                if cause := self._on_the_way_to(folder) or self._changed_in(folder, pattern):
                    return cause
                pending += _steps_in(folder, pattern)
        seen = set()
        while pending:
            if cause := self._on_the_way_to(file := pending.pop()):
                return cause
            real = Path(os.path.realpath(file))
            if real in seen:
                continue
            seen.add(real)
            text = self._with_package_scripts(_text_of(real), mentions_package_script)
            pending += self._named_in(text, real.parent)
            for words, configs, pattern in _RUNNERS:
                if re.search(rf"(\b|-m)({words})\b", text):
                    if cause := next((path for key, path in self._touched.items() if re.fullmatch(pattern, key)), None):
                        return cause
                    pending += [self._root / name for name in configs]
        return None

    def _scripts(self, files: list[Path], *, through_npm: bool = False) -> Iterator[tuple[Path, str]]:
        """These and the scripts that they lead to, with the text of each. No Makefile: little of one is a hook's."""
        pending = list(files)
        seen = set()
        while pending:
            file = pending.pop()
            real = Path(os.path.realpath(file))
            if file in seen or _RECIPES.fullmatch(real.name):
                continue
            seen.add(file)
            text = _text_of(real)
            if through_npm:
                text = self._with_package_scripts(text, runs_package_script)
            yield file, text
            pending += (Path(os.path.realpath(path)) for path in self._named_in(text, real.parent))
            for folder, pattern in self._globbed(file, text, own_folder=True):
                pending += (Path(os.path.realpath(path)) for path in _steps_in(folder, pattern))

    def _installer_among(self, files: list[Path]) -> Cause | None:
        for script, text in self._scripts(files, through_npm=True):
            if self._touched and installs_project(text):
                return Cause(str(script).removeprefix(f"{self._root}/"), installs=True)
        return None

    def _globbed(self, script: Path, text: str, *, own_folder: bool) -> Iterator[tuple[Path, str]]:
        """The project's folders that a script may mean by its globs, each with the pattern."""
        beside = {script.parent, Path(os.path.realpath(script)).parent}
        for written, pattern in set(globs_in(text)):
            if written:
                folders = {self._root / written, *(start / written.lstrip("/") for start in (*beside, self._root))}
            else:
                folders = beside if own_folder else set()
            for folder in folders:
                if Path(os.path.normpath(folder)).is_relative_to(self._root):
                    yield folder, pattern

    def _changed_in(self, folder: Path, pattern: str) -> str | None:
        real = Path(os.path.realpath(folder))
        if not real.is_relative_to(self._root):
            return None
        start = Path(str(real.relative_to(self._root)).casefold()).parts
        wanted = Path(pattern.casefold()).parts
        for key, path in self._touched.items():
            parts = tuple(key.split("/"))
            rest = parts[len(start) :]
            if parts[: len(start)] == start and 0 < len(rest) <= len(wanted) and all(map(fnmatchcase, rest, wanted)):
                return path
        return None

    def _with_package_scripts(self, text: str, leads_to: Callable[[str, str], bool]) -> str:
        """Add what the text can run through package.json. The rest of that file names sources that no hook runs."""
        if not re.search(rf"\b({_NODE})\b", text):
            return text
        try:
            manifest = json.loads(GuestTree(self._root).read("package.json", _SCRIPT_LIMIT) or b"{}")
            scripts = dict(manifest.get("scripts", {}))
            staged = dict(manifest.get("lint-staged", {}))
        except (ValueError, TypeError, AttributeError):
            return text
        while True:
            commands = [scripts.pop(name) for name in list(scripts) if leads_to(text, name)]
            while staged and "lint-staged" in text:
                _, entry = staged.popitem()
                commands += entry if isinstance(entry, list) else [entry]
            if not commands:
                return text
            text += "".join(f"\n{command}" for command in commands)

    def _named_in(self, text: str, folder: Path) -> Iterator[Path]:
        """The project's scripts that a text may mean, however it spells the folder, as in `$ROOT/lint.sh`."""
        run_by_shell = re.findall(r"""(?:^|\s)(?:\.|source|(?:ba|z)?sh) +["']?([\w.-]+)""", text)
        for word in set(re.findall(r"[\w./@+-]{1,250}", re.sub(r"\$\w+", " ", text))):
            for path in {folder / word.lstrip("/"), self._root / word.lstrip("/"), self._root / word}:
                is_called = word in run_by_shell or ("/" in word and not path.suffix)
                is_script = is_called or path.suffix in _SCRIPT_ENDINGS or os.access(path, os.X_OK)
                is_near = any(Path(os.path.normpath(path)).is_relative_to(top) for top in (self._root, folder))
                if is_script and is_near and not os.path.isdir(path):
                    yield path

    def _on_the_way_to(self, file: Path) -> str | None:
        """A changed path among all that the system passes to open this file, links included."""
        here = Path("/")
        parts = list(file.parts[1:])
        hops = 0
        while parts and hops < _MOST_HOPS:
            here = Path(os.path.normpath(here / parts.pop(0)))
            if (
                here.is_relative_to(self._root)
                and (key := str(here.relative_to(self._root)).casefold()) in self._touched
            ):
                return self._touched[key]
            if os.path.islink(here):
                parts = [*here.readlink().parts, *parts]
                here = here.parent
                hops += 1
        return None


def _text_of(script: Path) -> str:
    """Without its comments, and empty for a compiled program."""
    data = GuestTree(script.parent).read(script.name, _SCRIPT_LIMIT) or b""
    return "" if b"\0" in data else re.sub(r"(?m)^\s*#(?!!).*", "", os.fsdecode(data))


def _steps_in(folder: Path, pattern: str) -> list[Path]:
    """The matches that look like programs, and not like sources that are handed to a linter."""
    matches = (folder / name for name in glob.glob(pattern, root_dir=folder))
    files = filter(os.path.isfile, matches)
    return [path for path in files if path.suffix in ("", ".sh", ".bash") or os.access(path, os.X_OK)]
