"""Which of a result's changes are to the tests, or to what steers the checks."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from runner.proof import programs
from runner.proof.files import Files, joined
from runner.proof.manifests import settings_files, with_base_steering
from runner.proof.reach import Reach
from runner.proof.shadows import is_shadow
from runner.proof.suite import PYTEST_CONFIGS, Suite
from runner.proof.walk import reach_of

# In a runner's config, these name files that it loads before any test.
_LOADS = re.compile(
    r"""(?:setupFiles\w*|globalSetup|globalTeardown|testEnvironment|testRunner|reporters|require|pytest_plugins)"""
    r"""["']?\s*[:=]\s*(\[[^\]]*\]|\S+)|\s-p\s+([\w.]+)"""
)
_MODULE_ENDINGS = ("", ".js", ".cjs", ".mjs", ".ts", ".py")


@dataclass
class TestChanges:
    tests: list[str] = field(default_factory=list)
    steering: list[str] = field(default_factory=list)
    manifests: dict[str, str] = field(default_factory=dict)
    """Each with its text as it is with the base's steering."""

    @property
    def paths(self) -> list[str]:
        return sorted({*self.tests, *self.steering, *self.manifests})


class Steering:
    """What decides whether the checks pass, apart from the code under test."""

    def __init__(self, base: Files, checks: Sequence[str], folder: str) -> None:
        self.base = base
        self.reaches = [reach_of(check, folder, base) for check in checks]
        self.reach = Reach.of_all(self.reaches)
        self._configs = programs.config_pattern(self.reach.programs, runs_code=self.reach.runs_code)

    def look_ahead(self) -> None:
        """Read now what `changes_in` will need of the base, which takes long in a large tree."""
        _ = self.base.folders
        if self.reach.runs_code:
            _ = self._loaded_by_configs

    def changes_in(self, result: Files, changed: Collection[str]) -> TestChanges:
        found = TestChanges()
        for path in changed:
            if self.steers(path):
                found.steering.append(path)
            elif self.is_test(path, result):
                found.tests.append(path)
        whole = set(found.paths)
        for path in (path for path in changed if path not in whole):
            merged = with_base_steering(path, self.base, result, self.reach, lambda other: other not in whole)
            if merged is None:
                continue
            is_opaque = any(files.is_cut(path) or files.is_link(path) for files in (self.base, result))
            if merged == result.text(path) and not is_opaque:
                continue
            is_deleted = path not in result
            keeps_nothing = merged == self.base.text(path)
            if is_opaque or is_deleted or keeps_nothing:
                found.steering.append(path)
            else:
                found.manifests[path] = merged
        return found

    def steers(self, path: str) -> bool:
        """As a whole. A manifest does so only in part, even where a check names it as its config."""
        reach = self.reach
        is_named_config = path in reach.configs and posixpath.basename(path) not in settings_files.NAMES
        if path in reach.scripts or is_named_config or self._configs.search(path):
            return True
        return is_shadow(path, self.base, reach) or (reach.runs_code and path in self._loaded_by_configs)

    def is_test(self, path: str, result: Files) -> bool:
        return self.reach.runs_code and self._suite.has(path, result)

    @cached_property
    def _suite(self) -> Suite:
        return Suite(self.base, self.reach)

    @cached_property
    def _loaded_by_configs(self) -> set[str]:
        folders = {*self.reach.folders, "."}
        configs = [
            path
            for path in self.base.entries
            if (posixpath.dirname(path) or ".") in folders
            and (self._configs.search(path) or posixpath.basename(path) in (*PYTEST_CONFIGS, "package.json"))
        ]
        loaded = set()
        for config in configs:
            text = self.base.text(config)
            if config.endswith("package.json"):  # where `require` also names the code's own entry
                text = "".join(re.findall(r'(?s)"(?:jest|mocha)"\s*:\s*\{.*?\}', text))
            for name in re.findall(r"[\w./-]+", " ".join(map("".join, _LOADS.findall(text)))):
                spellings = (name.lstrip("/"), name.replace(".", "/").lstrip("/"))
                folder = posixpath.dirname(config)
                loaded |= {joined(folder, stem + ending) for stem in spellings for ending in _MODULE_ENDINGS}
        return loaded & self.base.entries.keys()
