"""Putting the agent's files through the user's clean filters, such as git-crypt and Git LFS.

A guest has no filters. It sees files as git stores them, and what it writes is stored as it is. Here every filter runs
in the user's checkout, under the attributes that hold there.
"""

import contextlib
import hashlib
import os
import re
import shlex
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from runner.errors import Refusal
from runner.review.apply.changed_hooks import ChangedPrograms
from runner.text import one_line, storable
from runner.workspace.git import Git, GitError, lines
from runner.workspace.saving.snapshot import Change, changes
from runner.workspace.user_repo.filters import filter_names
from runner.workspace.user_repo.repository import Repository

if TYPE_CHECKING:
    from runner.review.apply.commit_plan import CommitPlan

_FILE_MODES = ("100644", "100755")


def turned_off(names: Iterable[str]) -> dict[str, str]:
    """Settings under which these filters do not run."""
    off = {"clean": "", "smudge": "", "process": "", "required": "false"}
    return {f"filter.{name}.{key}": value for name in names for key, value in off.items()}


def made_required(repository: Repository, names: Iterable[str]) -> dict[str, str]:
    """Settings under which a filter that fails stops git. Otherwise git stores the bytes as they are."""
    settings = {}
    for name in names:
        settings[f"filter.{name}.required"] = "true"
        for key in (f"filter.{name}.clean", f"filter.{name}.smudge"):
            if not repository.config.get(key):  # a required filter must work both ways
                settings[key] = "cat"
    return settings


def configured_filters(repository: Repository) -> set[str]:
    matches = (re.fullmatch(r"filter\.(.+)\.(clean|smudge|process)", key) for key in repository.config)
    return {match[1] for match in matches if match and repository.config[match[0]]}


def has_attributes_file(paths: Iterable[str]) -> bool:
    return any(Path(path).name.casefold() == ".gitattributes" for path in paths)


def filter_names_in(repository: Repository, tree: str, paths: Collection[str]) -> dict[str, str]:
    """By the attributes of ``tree``, and not those of the checkout."""
    with tempfile.TemporaryDirectory(prefix="runner-index-") as folder:
        git = repository.git.on(repository.root, Path(folder, "index"))
        git.run("read-tree", "--no-sparse-checkout", tree)
        return filter_names(git, paths, "--cached")


def unfiltered_versions(repository: Repository, head: str, since: str, result: str) -> dict[str, Change]:
    """The agent's own form of each file that an earlier apply has stored through a filter.

    A merge would otherwise take the two forms of one file for a conflict.
    """
    theirs = changes(repository.git, since, result)
    filtered = filter_names(repository.git, theirs)
    if not filtered:
        return {}
    versions = {}
    for path, ours in changes(repository.git, since, head).items():
        if path in filtered and ours.new_mode in _FILE_MODES:
            content = _smudged_digest(repository, ours.new_id, path, filtered[path])
            change = theirs[path]
            for mode, blob in ((change.old_mode, change.old_id), (change.new_mode, change.new_id)):
                if mode in _FILE_MODES and _digest(repository, blob) == content:
                    versions[path] = replace(ours, new_id=blob)
    return versions


class Filters:
    def __init__(self, repository: Repository, git: Git, plan: "CommitPlan") -> None:
        touched = plan.touched
        self._repository = repository
        self._git = git.without_hooks()
        self._history = [plan.onto, plan.original]  # the user's own commits, whose blobs are filtered already
        self._configured = configured_filters(repository)
        self.skipped = ChangedPrograms(repository, touched | plan.unreviewed).filters()
        self.warnings = [f"your filter {name} was not run, since {cause}" for name, cause in self.skipped.items()]
        self._names = filter_names(repository.git, touched)
        self._stored = self._stored_blobs(
            {change.new_id for planned in plan.commits for change in planned.paths.values()}
        )
        # A pattern that a later commit adds covers the files of the earlier ones too.
        self._named_by_result: dict[str, str] = {}
        for planned in plan.commits:
            if has_attributes_file(planned.paths):
                self._named_by_result |= filter_names_in(repository, planned.tree, touched)
        essential = self._essential() if self._named_by_result else set()
        self._flagged = plan.filtered
        self._wanted = {path: name for path, name in self._named_by_result.items() if name in essential} | self._names

    @property
    def required(self) -> dict[str, str]:
        """Settings under which no hook can stage a file past a filter that fails."""
        return made_required(self._repository, self._configured - self.skipped.keys())

    def clean(self, changed: Mapping[str, Change]) -> dict[str, Change]:
        """The changes as the user's git would store them."""
        cleaned = {
            path: replace(change, new_id=self._stored_form(path, change.new_id, self._wanted.get(path)))
            for path, change in changed.items()
            if change.new_mode in _FILE_MODES
        }
        return {**changed, **cleaned}

    def check_not_skipped(self, paths: Iterable[str]) -> None:
        """For files that a hook has staged."""
        for path, name in filter_names(self._repository.git, paths).items():
            self._check_usable(name, path)

    def _stored_form(self, path: str, blob: str, name: str | None) -> str:
        stored_by = self._filter_that_stored(blob)
        if stored_by and not name:
            self.warnings.append(
                f"{one_line(path)} came from under your filter {stored_by}, so it holds that filter's stored form"
            )
        if not (name or stored_by or path in self._named_by_result) and storable(path) in self._flagged:
            raise _attributes_missing(f"{one_line(path)} was under a git filter during the run")
        if not name or name == stored_by:
            return blob
        if stored_by:
            message = f"{one_line(path)} was stored by your filter {stored_by}, and now falls under {one_line(name)}"
            raise Refusal("filter_skipped", message, "move that file yourself, and start the task again")
        self._check_usable(name, path)
        if not self._can(name, "clean"):
            return blob
        # Git stores the bytes as they are when a filter that is not required fails.
        git = self._git.with_config({f"filter.{name}.required": "true", "core.safecrlf": "false"})
        content = self._repository.git.run("cat-file", "blob", blob)
        try:
            with _under_filter(self._repository, git, path, name) as filtering:
                return filtering.text("hash-object", "-w", "--stdin", f"--path={path}", stdin=content)
        except GitError as error:
            message = f"your filter {name} failed on {one_line(path)}: {error.message}"
            raise GitError(error.code, message, "make `git add` work for such a file, and apply it again") from None

    def _can(self, name: str, direction: str) -> bool:
        return any(self._repository.config.get(f"filter.{name}.{key}") for key in (direction, "process"))

    def _check_usable(self, name: str, path: str) -> None:
        subject = f"{one_line(path)} must go through the filter {one_line(name)}"
        if cause := self.skipped.get(name):
            if cause.installs:
                fix = f"take the install out of {one_line(cause.path)}, and apply it again"
            else:
                fix = f"read the change to {one_line(cause.path)}, commit it yourself, and apply it again"
            raise Refusal("filter_skipped", f"{subject}, which is not run since {cause}", fix)
        if name not in self._configured:
            as_it_is = shlex.join(["git", "config", f"filter.{one_line(name)}.clean", "cat"])
            fix = f"set it up, as `git-crypt unlock` or `git lfs install` do; or, to store such files raw: {as_it_is}"
            raise Refusal("filter_skipped", f"{subject}, which is not set up here", fix)

    def _essential(self) -> set[str]:
        """The filters that the user cannot do without."""
        in_use = set(filter_names(self._repository.git, self._repository.git.fields("ls-files", "-z")).values())
        required = {name for name in self._configured if self._repository.is_on(f"filter.{name}.required")}
        return in_use | required

    def _stored_blobs(self, blobs: set[str]) -> dict[str, tuple[str, str]]:
        """The path and filter of those among ``blobs`` that the agent has only moved, copied or brought back."""
        git = self._repository.git
        entries = [entry for commit in self._history for entry in git.fields("ls-tree", "-r", "-z", commit)]
        found = [(entry.split()[2], entry.partition("\t")[2]) for entry in entries if entry.startswith(_FILE_MODES)]
        if paths := [path for path in self._names if "\n" not in path]:
            command = ("--literal-pathspecs", "rev-list", "--objects", "--missing=allow-any", "--stdin")
            earlier = git.text(*command, stdin=lines([*self._history, "--", *paths])).split("\n")
            found += [(blob, path) for blob, _, path in (row.partition(" ") for row in earlier) if path in self._names]
        empty = git.text("hash-object", "--stdin")  # any two empty files are one blob, copied or not
        found = [(blob, path) for blob, path in found if blob in blobs and blob != empty]
        names = filter_names(git, {path for _, path in found})
        return {blob: (path, names[path]) for blob, path in found if path in names}

    def _filter_that_stored(self, blob: str) -> str | None:
        if blob not in self._stored:
            return None
        path, name = self._stored[blob]
        if name in self.skipped or not self._can(name, "smudge"):
            return name
        # A file that is older than its pattern was never filtered, and smudging leaves it as it is.
        smudged = _smudged_digest(self._repository, blob, path, name)
        if smudged == hashlib.sha256().digest():  # git-crypt also makes nothing of a raw file that is short
            with _under_filter(self._repository, self._git, path, name) as git:
                return name if git.text("hash-object", "--stdin", f"--path={path}") == blob else None
        return None if smudged == _digest(self._repository, blob) else name


@contextlib.contextmanager
def _under_filter(repository: Repository, git: Git, path: str, name: str) -> Iterator[Git]:
    """A git that takes ``path`` to be under this filter.

    `hash-object` and `cat-file` read no index, so they miss an attributes file that a sparse checkout leaves out.
    """
    with tempfile.TemporaryDirectory(prefix="runner-attributes-") as folder:
        git = git.with_index(Path(folder, "no-index"))
        if filter_names(git, [path]).get(path) != name:
            attributes = Path(folder, "attributes")
            attributes.write_bytes(os.fsencode(f"{repository.global_attributes()}\n* filter={name}\n"))
            git = git.with_config({"core.attributesFile": str(attributes)})
            if filter_names(git, [path]).get(path) != name:
                raise _attributes_missing(f"{one_line(path)} must go through the filter {one_line(name)}")
        yield git


def _attributes_missing(subject: str) -> Refusal:
    fix = (
        "check out the .gitattributes that names the filter, and apply it again; "
        "or, to take the file unfiltered: runner diff RUN --raw | git apply"
    )
    return Refusal("filter_skipped", f"{subject}, but no attributes file in this checkout says so", fix)


def _digest(repository: Repository, blob: str) -> bytes:
    digest = hashlib.sha256()
    repository.git.run("cat-file", "blob", blob, sink=digest.update)
    return digest.digest()


def _smudged_digest(repository: Repository, blob: str, path: str, name: str) -> bytes | None:
    digest = hashlib.sha256()
    git = Git(repository.root).as_user().without_hooks().with_config({"core.autocrlf": "false"})
    try:
        with _under_filter(repository, git, path, name) as filtering:
            filtering.run("cat-file", "--filters", f"--path={path}", blob, sink=digest.update)
    except GitError:
        return None
    return digest.digest()
