"""The `setup_inputs` of a set-up that builds and runs nothing of the project. In doubt, none are proposed."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from runner.features.init.node_packages import node_members
from runner.features.init.packages import Packages
from runner.features.init.project import Project
from runner.features.init.tree import Folder, Tree, anchored, strings, table

_BUILD_BACKENDS = (
    *("setuptools.build_meta", "hatchling.build", "flit_core.buildapi"),
    *("poetry.core.masonry.api", "pdm.backend", "uv_build"),
)
# Any other build requirement is a plug-in, which can compile code or take the version from git.
_BACKEND_PACKAGE = (
    r"(?i)\s*(setuptools|wheel|hatchling|flit[-_]core|poetry[-_]core|pdm[-_]backend|uv[-_]build)(?![\w.-])"
)
# Keys by which an editable install runs the project's code, or copies its files.
_BUILD_KEYS = {
    "setuptools": {"ext-modules", "cmdclass", "data-files", "script-files"},
    "hatch": {"hooks", "force-include", "shared-data", "shared-scripts", "dev-mode-exact"},
    "flit": {"external-data", "metadata"},
    "poetry": {"build", "path", "reference"},
    "pdm": {"custom-hook", "run-setuptools", "wheel-data", "editable-backend"},
    "uv": {"data", "find-links", "no-editable"},
}
_LOCAL_REQUIREMENT = r"file:|\{root:|^[./~$]|@\s*[./~$]|^(?!.*://)[^;]*(/|\.(whl|zip|tar\.gz)\b)"
_INSTALL_SCRIPT = r"(pre|post)?(install|prepare|dependencies)|prepublish"
_LOCAL_PACKAGE = r"(git\+)?file:|link:|\.{1,2}(/|$)|~?/|(?!.*://).*\.(tgz|tar|tar\.gz)$"
_DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies", "overrides")
_READS_THE_PROJECT = ("node_modules/@prisma/client",)


class MayBuild(Exception):
    """Set-up may build or run the project's own code."""


class Inputs:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._files: list[Folder] = []
        self._new_names: list[str] = []
        """Patterns that cover only what does not exist yet."""

    def patterns(self) -> list[str]:
        return list(dict.fromkeys([*self._new_names, *(anchored(path) for path in self._files)]))

    def _take(self, folder: Folder, *names: str) -> None:
        self._files += [folder / name for name in self._tree.has(folder, *names)]

    def _require(self, folder: Folder, name: str) -> Folder:
        path = Folder(posixpath.normpath(folder / name))
        # A change to the file behind a link would not show in the link.
        _refuse_if(not self._tree.has(path.parent, path.name) or (self._tree.root / path).is_symlink())
        self._files.append(path)
        return path

    def pip(self, project: Project) -> None:
        for name in project.sources:
            self._requirements(project.folder, self._require(project.folder, name))
        if project.is_package:
            self._editable(project.folder)
        elif self._tree.has(project.folder, "pyproject.toml"):
            self._manifest(project.folder)

    def _requirements(self, folder: Folder, path: Folder, above: tuple[Folder, ...] = ()) -> None:
        """``folder`` is where pip runs."""
        for line in self._tree.text(path).replace("\\\n", " ").split("\n") if path not in above else ():
            line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
            option = re.fullmatch(r"(--[\w-]+|-\w)[\s=]*(.*)", line)
            if not option:
                _refuse_if(re.search(_LOCAL_REQUIREMENT, line))
            elif option[1] in ("-r", "--requirement", "-c", "--constraint"):
                self._requirements(folder, self._require(path.parent, option[2]), (*above, path))
            elif option[1] in ("-e", "--editable") and not re.match(r"git\+(https?|ssh)://", option[2]):
                self._editable(Folder(posixpath.normpath(folder / option[2].partition("[")[0])))
            elif option[1] in ("-f", "--find-links", "-i", "--index-url", "--extra-index-url"):
                _refuse_if(not option[2].startswith(("http://", "https://")))

    def uv(self, project: Project) -> None:
        folder = project.folder
        manifest = self._manifest(folder)
        _refuse_if(self._tree.toml(folder / "uv.toml").keys() & _BUILD_KEYS["uv"])
        self._take(folder, "uv.lock", "uv.toml", ".python-version")
        if "build-system" in manifest or table(manifest, "tool", "uv").get("package"):
            self._editable(folder)
        if not self._tree.has(folder, "uv.lock"):
            _refuse_if({"path", "workspace"} & set(_keys(table(manifest, "tool", "uv"))))
        packages = self._tree.toml(folder / "uv.lock").get("package")
        for package in packages if isinstance(packages, list) else ():
            for kind, place in table(package, "source").items():
                if kind == "editable":
                    self._editable(Folder(posixpath.normpath(folder / str(place))))
                elif kind not in ("virtual", "subdirectory"):
                    _refuse_if(not re.match(r"(https?|ssh)://", str(place)))

    def poetry(self, project: Project) -> None:
        config = table(self._manifest(project.folder), "tool", "poetry")
        _refuse_if({"requires-plugins", *_BUILD_KEYS["poetry"]} & set(_keys(config)))
        types = strings(self._tree.toml(project.folder / "poetry.lock"), under=("type",))
        _refuse_if({"directory", "file"} & set(types))
        self._take(project.folder, "poetry.lock", "poetry.toml")
        if config.get("package-mode") is not False:
            self._editable(project.folder)

    def _manifest(self, folder: Folder) -> dict[str, Any]:
        manifest = self._tree.toml(self._require(folder, "pyproject.toml"))
        project = table(manifest, "project")
        needs = [project.get("dependencies"), project.get("optional-dependencies"), manifest.get("dependency-groups")]
        _refuse_if(not manifest or any(re.search(_LOCAL_REQUIREMENT, line) for line in strings(needs)))
        _refuse_if(self._tree.has(folder, "setup.py", "pdm_build.py", "hatch.toml"))
        return manifest

    def _editable(self, folder: Folder) -> None:
        manifest = self._manifest(folder)
        system = table(manifest, "build-system")
        project = table(manifest, "project")
        backend = system.get("build-backend", _BUILD_BACKENDS[0])
        _refuse_if(backend not in _BUILD_BACKENDS or "backend-path" in system)
        _refuse_if(not all(re.match(_BACKEND_PACKAGE, line) for line in strings(system.get("requires"))))
        _refuse_if(any(keys & set(_keys(table(manifest, "tool", tool))) for tool, keys in _BUILD_KEYS.items()))
        _refuse_if(re.search(r"(?m)^\[(options|metadata|build|install)", self._tree.text(folder / "setup.cfg")))
        readme = project.get("readme") or table(manifest, "tool", "poetry").get("readme")
        for name in strings([table(readme).get("file", readme), table(project, "license").get("file")]):
            self._take(folder, name)
        self._take(folder, *strings(project.get("license-files")))
        for field in strings(project.get("dynamic")):
            self._dynamic(folder, manifest, str(backend), field)
        for marker in Packages(self._tree, folder, manifest).markers(str(backend)):
            self._require(folder, marker)
        if backend == "setuptools.build_meta":
            self._discovered_packages(folder, table(manifest, "tool", "setuptools"))

    def _dynamic(self, folder: Folder, manifest: dict[str, Any], backend: str, field: str) -> None:
        """Metadata that the install copies out of another file."""
        tools = table(manifest, "tool")
        if backend == "setuptools.build_meta" and (source := table(tools, "setuptools", "dynamic", field)):
            for name in strings(source.get("file")):
                path = self._require(folder, name)
                if field == "dependencies":
                    self._requirements(folder, path)
            _refuse_if(not source.keys() & {"file", "attr"})
            if "attr" in source:
                self._literal_attribute(folder, str(source["attr"]))
        elif backend == "flit_core.buildapi":
            module = table(tools, "flit", "module").get("name") or table(manifest, "project").get("name")
            self._literal_attribute(folder, f"{str(module).replace('-', '_')}.__version__")
        elif backend in ("hatchling.build", "pdm.backend") and field == "version":
            source = table(tools, "hatch" if backend == "hatchling.build" else "pdm", "version")
            _refuse_if(source.get("source", "regex") not in ("regex", "file"))
            self._require(folder, str(source.get("path")))
        else:
            _refuse_if(backend != "poetry.core.masonry.api")  # which reads them from its own table

    def _literal_attribute(self, folder: Folder, attribute: str) -> None:
        """A value that is no plain string is found by running the module."""
        module, _, name = attribute.rpartition(".")
        path = module.replace(".", "/")
        found = self._tree.has(
            folder, *(f"{top}{path}{end}" for top in ("src/", "") for end in ("/__init__.py", ".py"))
        )
        _refuse_if(len(found) != 1)
        text = self._tree.text(self._require(folder, found[0]))
        _refuse_if(not re.search(rf"""(?m)^{re.escape(name)}\s*(:\s*str\s*)?=\s*["'][^"'\n]*["']\s*(#.*)?$""", text))

    def _discovered_packages(self, folder: Folder, config: dict[str, Any]) -> None:
        """Outside `src`, setuptools installs a list of the packages that it found. A new one changes that list."""
        files = list(self._tree.below(folder))
        folders = sorted({file.parts[0] for file in files if len(file.parts) > 1})
        if isinstance(config.get("packages"), list) or "py-modules" in config or "src" in folders:
            return
        prefix = anchored(folder).rstrip("/")
        if folders:
            self._new_names += [f"{prefix}/*/", *(f"!{anchored(folder / name)}/" for name in folders)]
        modules = [file for file in files if len(file.parts) == 1 and file.suffix == ".py"]
        if modules and not any(file.parts[1:] == ("__init__.py",) and file.parts[0] != "tests" for file in files):
            self._new_names += [f"{prefix}/*.py", *(f"!{anchored(folder / file)}" for file in modules)]

    def npm(self, project: Project) -> None:
        folder = project.folder
        _refuse_if(not project.setup[0].startswith("npm ci"))
        members = node_members(self._tree, folder)
        for package in (folder, *members):
            manifest = self._tree.json(self._require(package, "package.json"))
            _refuse_if(not manifest or "patchedDependencies" in manifest or self._tree.has(package, "binding.gyp"))
            _refuse_if(any(re.fullmatch(_INSTALL_SCRIPT, name) for name in table(manifest, "scripts")))
            _refuse_if(any(re.match(_LOCAL_PACKAGE, v) for v in strings([manifest.get(k) for k in _DEPENDENCY_KEYS])))
        for name in self._tree.has(folder, "package-lock.json", "npm-shrinkwrap.json"):
            lock = self._tree.json(self._require(folder, name))
            _refuse_if(any(table(lock, "packages", package).get("hasInstallScript") for package in _READS_THE_PROJECT))
            for place in strings(lock, under=("resolved",)):
                _refuse_if(not re.match(r"(git\+)?(https?|ssh|git)://", place) and folder / place not in members)
        self._take(folder, ".npmrc")


def _refuse_if(condition: object) -> None:
    if condition:
        raise MayBuild


def _keys(value: object) -> Iterator[str]:
    """At any depth."""
    if isinstance(value, dict):
        yield from value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys(item)
