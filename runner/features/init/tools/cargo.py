"""Rust projects."""

import shlex

from runner.features.init.ci import Ci
from runner.features.init.project import Project
from runner.features.init.tree import Folder, Tree, table
from runner.proof.shell import values_of


def propose(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    manifest = tree.toml(folder / "Cargo.toml")
    locked = ["--locked"] if tree.has(folder, "Cargo.lock") else []
    # Cargo also makes members of path dependencies, which no list names. A member has no lock file of its own.
    is_below_workspace = any("workspace" in tree.toml(parent / "Cargo.toml") for parent in folder.parents)
    if is_below_workspace and not (locked or "workspace" in manifest):
        return None
    if table(manifest, "package", "metadata").get("cargo-fuzz"):
        return None
    tests = ["cargo", "test", "--workspace", *_features_in_ci(folder, ci), "--offline", *locked]
    return Project("cargo", folder, [shlex.join(["cargo", "fetch", *locked])], [shlex.join(tests)])


def _features_in_ci(folder: Folder, ci: Ci) -> list[str]:
    """Tests behind a feature are not even compiled without it."""
    tests = [step for step in ci.steps(folder, "cargo") if step.command[1:2] in (("test",), ("nextest",))]
    steps = ci.take_first_job([step for step in tests if step.is_literal and "--no-default-features" not in step.words])
    for words in (step.command for step in steps):
        if "--all-features" in words:
            return ["--all-features"]
        if features := values_of(words, "--features", "-F"):
            return ["--features", ",".join(features)]
    return []
