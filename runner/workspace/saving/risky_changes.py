"""Which changes a reviewer must see first."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from runner.errors import UsageError
from runner.models import FlaggedFile
from runner.text import counted, storable
from runner.workspace.index import GITLINK, LINK
from runner.workspace.saving.snapshot import Change

# Each pattern matches from the start of any part of a path.
_RUNS_ON_HOST = {
    "a shell or a tool manager loads it": r"\.envrc$|\.env(\.[^/]*)?$|\.?mise(\.[^/]*)?\.toml$|(flake|shell)\.nix$",
    "an editor runs or obeys it": r"\.(vscode|idea|zed|devcontainer)/|\.devcontainer\.json$|[^/]*\.code-workspace$"
    r"|\.(exrc|nvim\.lua|dir-locals\.el)$",
    "CI runs it": r"\.github/(workflows|actions)/|\.(ci|circleci|buildkite|woodpecker|gitlab|forgejo|gitea)/"
    r"|\.(gitlab-ci|travis|drone)\.ya?ml$|(azure|bitbucket)-pipelines\.ya?ml$|Jenkinsfile$",
    "git runs or obeys it": r"\.(husky|githooks|git-hooks|hooks)/|\.pre-commit-config\.ya?ml$|\.?lefthook[^/]*\.ya?ml$"
    r"|\.(gitattributes|gitmodules|lfsconfig)$",
    "a package manager or a build runs it": r"package\.json$|\.(npmrc|yarnrc|yarnrc\.yml|pnpmfile\.cjs)$|\.yarn/"
    r"|setup\.(py|cfg)$|pyproject\.toml$|(conftest|noxfile|sitecustomize)\.py$|tox\.ini$|pytest\.ini$|[^/]*\.pth$"
    r"|(GNU)?makefile$|\.?justfile$|Taskfile\.ya?ml$|Rakefile$|Gemfile$|build\.rs$|\.cargo/|gradlew$|mvnw$"
    r"|build\.gradle(\.kts)?$|pom\.xml$|CMakeLists\.txt$",
    "it steers later runs or agents": r"runner\.toml$|\.worktreeinclude$|\.mcp\.json$"
    r"|\.(codex|agents|claude|claude-plugin|cursor|gemini|opencode)/|opencode\.jsonc?$|\.aider\.conf\.yml$"
    r"|(AGENTS(\.override)?|CLAUDE(\.local)?|GEMINI)\.md$",
}
_TEST = r"(tests?|specs?|__tests__|e2e)/|test_[^/]*$|[^/]*([._](test|spec)|(?-i:Tests?))\.\w+$"


class LineCounts(NamedTuple):
    added: int
    removed: int


def flag_changes(
    changes: Mapping[str, Change],
    protect: Sequence[str],
    hooks_path: str | None,
    lines_of: Callable[[str], LineCounts | None] = lambda path: None,
) -> list[FlaggedFile]:
    """Things that run later on the host come first."""
    reasons = dict(_RUNS_ON_HOST)
    if hooks_path:
        reasons["your core.hooksPath runs it"] = re.escape(f"{PurePosixPath(hooks_path)}/")
    repositories = tuple(path.removesuffix("HEAD") for path in changes if PurePosixPath(path).name == "HEAD")
    flagged = []
    for path, change in changes.items():
        name = storable(path)
        reason = next((why for why, pattern in reasons.items() if _matches(pattern, path)), None)
        if not reason and any(path in (f"{folder}HEAD", f"{folder}config") for folder in repositories):
            reason = "git can take its folder for a repository, and obey its config"
        if reason:
            flagged.append(FlaggedFile(path=name, kind="runs_on_host", reason=reason))
        elif change.new_mode == LINK:
            flagged.append(FlaggedFile(path=name, kind="link", reason="it is a link, which can lead anywhere"))
        elif GITLINK in (change.old_mode, change.new_mode):
            flagged.append(FlaggedFile(path=name, kind="submodule", reason="the submodule's commit changed"))
        elif change.status != "A" and _matches(_TEST, path):
            flagged.append(_flag_test(name, change, lines_of(path)))
    flagged += [
        FlaggedFile(path=storable(path), kind="protected", reason="--protect covers it")
        for path in covered_by(protect, list(changes))
    ]
    return in_reading_order(flagged)


def _flag_test(name: str, change: Change, lines: LineCounts | None) -> FlaggedFile:
    added, removed = lines or (None, None)
    if change.status == "D":
        reason = "an existing test was deleted"
    elif removed:
        reason = f"an existing test was changed: {counted(removed, 'line')} removed, {added} added"
    elif added:
        reason = f"{counted(added, 'line')} added to a test file, and none removed"
    else:
        reason = "an existing test was changed"
    return FlaggedFile(path=name, kind="test", reason=reason, added_lines=added, removed_lines=removed)


def is_ci_file(path: str) -> bool:
    return _matches(_RUNS_ON_HOST["CI runs it"], path)


def flag_filtered(filters: Mapping[str, str]) -> list[FlaggedFile]:
    return [
        FlaggedFile(
            path=storable(path),
            kind="filtered",
            reason=storable(f"it is under the git filter {name}, but was saved without passing through it"),
        )
        for path, name in filters.items()
    ]


def in_reading_order(flagged: list[FlaggedFile]) -> list[FlaggedFile]:
    order = ["runs_on_host", "protected", "filtered", "link", "submodule", "not_saved", "rewritten_by_setup", "test"]
    return sorted(flagged, key=lambda flag: order.index(flag.kind))


def covered_by(patterns: Sequence[str], paths: Sequence[str]) -> list[str]:
    if not patterns:
        return []
    from pathspec import GitIgnoreSpec

    try:
        spec = GitIgnoreSpec.from_lines(re.sub(r"^\./", "/", pattern) for pattern in patterns)
    except (ValueError, re.error) as error:
        raise UsageError("bad_option", f"--protect: {error}", "write it as in .gitignore, like tests/**") from None
    # The matcher's wildcards stop at a line feed, which git allows in a name.
    return [path for path in paths if spec.match_file(path) or spec.match_file(path.replace("\n", " "))]


def _matches(pattern: str, path: str) -> bool:
    return bool(re.search(f"(?:^|/)(?:{pattern})", path, re.IGNORECASE))
