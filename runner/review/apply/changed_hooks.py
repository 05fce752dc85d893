"""Which of the user's hooks and filters a result has a hand in. Those must not run while it is committed."""

import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from runner.guest_tree import GuestTree
from runner.units import KIB
from runner.workspace.user_repo.repository import Repository

# A hook can run git itself, so this is more than `git commit` calls.
HOOKS = (
    *("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-index-change", "reference-transaction"),
    *("post-checkout", "post-merge", "post-rewrite", "pre-merge-commit", "pre-push", "pre-rebase", "pre-auto-gc"),
    *("applypatch-msg", "pre-applypatch", "post-applypatch"),
)
_NODE = r"npm|npx|pnpm|yarn|bunx?|lint-staged|commitlint"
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
    (r"make", ("Makefile",), r"(gnu)?makefile|.*\.mk"),
    (r"just", ("justfile",), r"\.?justfile"),
)
# Installing the project builds it, and its build can load any of its files.
_INSTALLS_PROJECT = re.compile(
    r"(^|[;&|(])\s*(uv sync|poetry (install|sync)|pdm (install|sync)|(uv |python3? -m )?pip3? install\b.* \.(?![\w/]))",
    re.MULTILINE,
)
_SCRIPT_ENDINGS = (".sh", ".bash", ".zsh", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl")
_SCRIPT_LIMIT = 256 * KIB
_MOST_HOPS = 40


class ChangedPrograms:
    """Follows what a hook would run, in the checkout as it is now, to a path that the result writes."""

    def __init__(self, repository: Repository, touched: Collection[str]) -> None:
        self._repository = repository
        self._root = repository.root
        self._touched = {path.casefold(): path for path in touched}  # some file systems ignore case

    def hooks_in(self, folder: Path) -> dict[str, str]:
        """Each hook that must not run, with the changed path that is the reason."""
        # Husky points git at .husky/_, whose scripts call those in .husky. Shared hooks often call a repository's own.
        folders = [folder, *([folder.parent] if folder.name == "_" else []), self._repository.common_dir / "hooks"]
        shared = next(filter(None, map(self._helper_in, folders)), None)
        found = {}
        for name in HOOKS:
            files = [place / name for place in folders]
            cause = self._through(files) or shared
            if cause and (os.path.lexists(folder / name) or Path(cause).name == name):
                found[name] = cause
            elif cause:
                found[name] = ""  # not there now, though the result could put it there
        return found

    def filters(self) -> dict[str, str]:
        """Each filter that the result could call up, or whose program it changes."""
        attributes = next((path for key, path in self._touched.items() if Path(key).name == ".gitattributes"), None)
        found = {}
        for key, command in self._repository.config.items():
            match = re.fullmatch(r"filter\.(.+)\.(clean|smudge|process)", key)
            if match and (cause := attributes or self._through(list(self._named_in(command, self._root)))):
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
        pending = list(files)
        seen = set()
        while pending:
            if cause := self._on_the_way_to(file := pending.pop()):
                return cause
            real = Path(os.path.realpath(file))
            if real in seen:
                continue
            seen.add(real)
            data = GuestTree(real.parent).read(real.name, _SCRIPT_LIMIT) or b""
            text = "" if b"\0" in data else re.sub(r"(?m)^\s*#(?!!).*", "", os.fsdecode(data))
            if re.search(rf"\b({_NODE})\b", text):
                text = self._with_package_scripts(text)
            if self._touched and _INSTALLS_PROJECT.search(text):
                return min(self._touched.values())
            pending += self._named_in(text, real.parent)
            for words, configs, pattern in _RUNNERS:
                if re.search(rf"(\b|-m)({words})\b", text):
                    if cause := next((path for key, path in self._touched.items() if re.fullmatch(pattern, key)), None):
                        return cause
                    pending += [self._root / name for name in configs]
        return None

    def _with_package_scripts(self, text: str) -> str:
        """Add what the text can run through package.json. The rest of that file names sources that no hook runs."""
        try:
            manifest = json.loads(GuestTree(self._root).read("package.json", _SCRIPT_LIMIT) or b"{}")
            scripts = dict(manifest.get("scripts", {}))
            text += f" {manifest.get('lint-staged', '')}"
        except (ValueError, TypeError, AttributeError):
            return text
        while named := [name for name in scripts if re.sub("^(pre|post)", "", name) in text]:
            text += "".join(f" {scripts.pop(name)}" for name in named)
        return text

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
