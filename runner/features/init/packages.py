"""The files by which a Python build back end finds a project's packages. Move one, and the install fails or differs."""

import re
from collections.abc import Sequence
from typing import Any

from runner.features.init.tree import Folder, Tree, strings, table

_USUAL_ROOTS = (".", "src")
_HATCH_SELECTIONS = {"include", "only-include", "sources", "only-packages", "dev-mode-dirs"}


class LayoutUnknown(Exception):
    """No file marks the packages, as with a namespace package, or they are chosen in a way that is not known here."""


class Packages:
    def __init__(self, tree: Tree, folder: Folder, manifest: dict[str, Any]) -> None:
        self._tree = tree
        self._folder = folder
        self._tools = table(manifest, "tool")
        name = table(manifest, "project").get("name") or table(self._tools, "poetry").get("name")
        self._name = re.sub(r"[-_.]+", "_", str(name))

    def markers(self, backend: str) -> list[str]:
        """Each package's `__init__.py`, or each single module, relative to the project."""
        finders = {
            "uv_build": self._uv,
            "flit_core.buildapi": self._flit,
            "poetry.core.masonry.api": self._poetry,
            "hatchling.build": self._hatch,
            "pdm.backend": self._pdm,
            "setuptools.build_meta": self._setuptools,
        }
        return finders[backend]()

    def _uv(self) -> list[str]:
        config = table(self._tools, "uv", "build-backend")
        names = list(strings(config.get("module-name"))) or [self._name.lower()]
        return self._modules(names, [str(config.get("module-root", "src"))])

    def _flit(self) -> list[str]:
        return self._modules([str(table(self._tools, "flit", "module").get("name", self._name))], _USUAL_ROOTS)

    def _poetry(self) -> list[str]:
        listed = table(self._tools, "poetry").get("packages")
        if not isinstance(listed, list):
            return self._modules([self._name.lower()], _USUAL_ROOTS)
        paths = [f"{entry.get('from', '.')}/{entry.get('include')}" for entry in map(table, listed)]
        return [marker for path in paths for marker in self._at(path)]

    def _hatch(self) -> list[str]:
        build = table(self._tools, "hatch", "build")
        config = build | table(build, "targets", "wheel")
        if config.keys() & _HATCH_SELECTIONS:
            raise LayoutUnknown
        if paths := list(strings(config.get("packages"))):
            return [marker for path in paths for marker in self._at(path)]
        return self._modules([self._name.lower()], _USUAL_ROOTS)

    def _pdm(self) -> list[str]:
        default = "src" if self._has_src() else "."
        return self._discovered(str(table(self._tools, "pdm", "build").get("package-dir", default)))

    def _setuptools(self) -> list[str]:
        config = table(self._tools, "setuptools")
        package_dir = table(config, "package-dir")
        if package_dir.keys() - {""}:
            raise LayoutUnknown
        named = [config[key] for key in ("packages", "py-modules") if isinstance(config.get(key), list)]
        if named:
            return self._modules(list(strings(named)), [str(package_dir.get("", "."))])
        roots = list(strings([table(config, "packages", "find").get("where"), package_dir.get("")]))
        if not roots and self._has_src():
            roots = ["src"]
        # At the top, a package that moves shows as a new folder, which is an input already.
        return [marker for root in roots if Folder(root).parts for marker in self._discovered(root)]

    def _modules(self, names: Sequence[str], roots: Sequence[str]) -> list[str]:
        return [marker for name in names for marker in self._at(*(Folder(root, *name.split(".")) for root in roots))]

    def _at(self, *places: Folder | str) -> list[str]:
        stems = [str(place).removesuffix(".py") for place in places]
        names = [f"{stem}{ending}" for stem in stems for ending in ("/__init__.py", ".py")]
        if any(name.startswith("/") for name in names) or not (found := self._tree.has(self._folder, *names)):
            raise LayoutUnknown
        return found

    def _discovered(self, root: str) -> list[str]:
        files = self._tree.below(self._folder / root)
        found = [file for file in files if re.fullmatch(r"[^/]+(/__init__)?\.py", str(file))]
        if not found:
            raise LayoutUnknown
        return [str(root / file) for file in found]

    def _has_src(self) -> bool:
        return any(self._tree.below(self._folder / "src"))
