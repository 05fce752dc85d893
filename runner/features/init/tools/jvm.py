"""Maven and Gradle projects.

Both fetch a part of what the tests need only as they run them, and the checks have no network. So set-up runs the tests
once, and ignores how they end.
"""

import os
import re
import shlex

from runner.features.init.ci import Ci
from runner.features.init.project import Project
from runner.features.init.tree import Folder, Tree
from runner.proof.shell import values_of

MAVEN = ("mvn", "mvnw")
GRADLE = ("gradle", "gradlew")
GRADLE_FILES = ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")
_RUN_TESTS = {"test", "package", "verify", "install"}
_SKIPS_TESTS = re.compile(r"skipTests|maven\.test\.skip")
_GRADLE_CHECK = re.compile(r"(?!-)[\w:-]*(test|Test|check)")


def maven(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    if any(tree.xml(parent / "pom.xml").find(".//{*}module") is not None for parent in folder.parents):
        return None
    builds = [step for step in ci.steps(folder, *MAVEN) if _RUN_TESTS & set(step.command)]
    steps = [step for step in builds if not _SKIPS_TESTS.search(" ".join(step.words))]
    words = next((step.command for step in ci.take_first_job(steps)), ())
    profiles = [*values_of(words, "-P"), *(word[2:] for word in words if word.startswith("-P"))]
    goal = "verify" if {"verify", "install"} & set(words) else "test"
    options = [f"-P{names}" for names in profiles if re.fullmatch(r"[\w,.-]+", names)]
    command = shlex.join([*_program(tree, folder, "mvnw", "mvn"), "--batch-mode", *options])
    setup = f"{command} --no-transfer-progress {goal} -Dmaven.test.failure.ignore"
    return Project("maven", folder, [setup], [f"{command} --offline {goal}"], test_report="**/TEST-*.xml")


def gradle(tree: Tree, folder: Folder, ci: Ci) -> Project | None:
    if any(tree.has(parent, *GRADLE_FILES) for parent in folder.parents):
        return None
    if folder.name == "android" and tree.has(folder.parent, "package.json", "pubspec.yaml"):
        return None  # the shell of a React Native or Flutter app
    steps = [step for step in ci.steps(folder, *GRADLE) if _checks_in(step.command)]
    in_ci = [task for step in ci.take_first_job(steps) for task in _checks_in(step.command)]
    tasks = " ".join(dict.fromkeys(in_ci)) or "test"
    command = shlex.join([*_program(tree, folder, "gradlew", "gradle"), "--no-daemon"])
    # The first command fails if a host is blocked, which the second would hide.
    setup = [f"{command} testClasses", f"{command} --continue {tasks} || true"]
    # Gradle would take set-up's run of the tests for the check's own.
    verify = f"{command} --offline --rerun-tasks {tasks}"
    return Project("gradle", folder, setup, [verify], test_report="**/TEST-*.xml")


def _checks_in(words: tuple[str, ...]) -> list[str]:
    excluded = values_of(words, "-x", "--exclude-task")
    if {"test", "check"} & set(excluded):
        return []
    tasks = ["check" if word == "build" else word for word in words[1:] if word not in excluded]
    return list(filter(_GRADLE_CHECK.fullmatch, tasks))


def _program(tree: Tree, folder: Folder, wrapper: str, installed: str) -> list[str]:
    if not tree.has(folder, wrapper):
        return [installed]
    return [f"./{wrapper}"] if os.access(tree.root / folder / wrapper, os.X_OK) else ["sh", f"./{wrapper}"]
