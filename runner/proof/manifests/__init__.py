"""Files that both steer the checks and describe the code. Only the steering in them is put back."""

import posixpath
from collections.abc import Callable

from runner.proof.files import Files
from runner.proof.manifests import build_files, ignore_files, settings_files
from runner.proof.reach import Reach


def with_base_steering(
    path: str, base: Files, result: Files, reach: Reach, is_kept: Callable[[str], bool]
) -> str | None:
    """The result's text with the base's steering, or ``None`` for a file that is no manifest.

    ``is_kept`` tells whether the result's version of a path stays.
    """
    name = posixpath.basename(path)
    if name in settings_files.NAMES:
        return settings_files.merge(path, base.text(path), result.text(path), reach)
    if name in ignore_files.NAMES and reach.programs & ignore_files.OBEYED_BY:
        return ignore_files.merge(base.text(path), result.text(path), result)
    sources = build_files.Sources(posixpath.dirname(path), base, result, is_kept)
    if goals := {goal for file, goal in reach.goals if file == path}:
        return build_files.merge_makefile(base.text(path), result.text(path), goals, sources)
    if (name == "CMakeLists.txt" or name.endswith(".cmake")) and not reach.programs.isdisjoint({"cmake", "ctest"}):
        return build_files.merge_cmake(base.text(path), result.text(path), sources)
    if name.endswith(".rs") and "cargo" in reach.programs and path in result:
        # A long source file would be put back whole, so it must be known to have had tests.
        if base.is_cut(path) or (result.is_cut(path) and "#[cfg(test)]" not in base.text(path)):
            return None
        return build_files.merge_rust(base.text(path), result.text(path))
    return None
