"""Making the commits in the user's checkout, and taking them back if one cannot be made."""

import contextlib
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.errors import RunnerError
from runner.features.apply.checkout import Checkout
from runner.features.apply.hooks import HOOKS, Influence
from runner.features.apply.steps import Step, Steps
from runner.files import unlinked_path
from runner.process import Cancellation, cancelled_by_signals
from runner.text import one_line
from runner.workspace.as_user import UsersGit
from runner.workspace.git import GitError, nul_joined

_NO_HOOKS = f"core.hooksPath={os.devnull}"


@dataclass
class Landed:
    commits: list[str] = field(default_factory=list)
    skipped_hooks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def land(checkout: Checkout, steps: Steps, *, hooks: bool, interactive: bool, on_line: Callable[[str], None]) -> Landed:
    landed, influence = Landed(), Influence(checkout.repository, steps.touched)
    plain = UsersGit(checkout.root, interactive=interactive)
    _check_identity(plain)
    folder = checkout.root / plain.run("rev-parse", "--git-path", "hooks")
    unsafe = influence.on_hooks(folder) if hooks else dict.fromkeys(HOOKS, "")
    for name, cause in unsafe.items():
        if cause:
            landed.skipped_hooks.append(name)
            landed.warnings.append(
                f"the {name} hook was not run, since the result changes {one_line(cause)}; "
                "read that file before your next git command"
            )
    filters: list[str] = []
    for name, cause in influence.on_filters().items():
        filters += [f"filter.{name}.{setting}" for setting in ("clean=", "smudge=", "process=", "required=false")]
        landed.warnings.append(f"your filter {name} was not run, since the result changes {one_line(cause)}")

    # Git takes a file whose time alone has changed for an edited one.
    checkout.repository.git.attempt("update-index", "-q", "--refresh")
    quiet, written = replace(plain, overrides=(_NO_HOOKS, *filters)), set[str]()
    with cancelled_by_signals(cancellation := Cancellation()), _hooks_but(unsafe, folder, checkout) as chosen:
        git = replace(plain, overrides=(*chosen, *filters), should_stop=lambda: bool(cancellation.signal_number))
        try:
            for step in steps.steps:
                tree = _on_head(checkout, step) if landed.commits else step.tree
                # What git would refuse to overwrite must never count as written, or taking back would overwrite it.
                quiet.run("read-tree", "--dry-run", "-m", "-u", "HEAD", tree)
                written.update(step.paths)
                quiet.run("read-tree", "-m", "-u", "HEAD", tree)
                options = ("--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-")
                git.run("commit", *options, stdin=step.message.encode(), on_line=on_line)
                landed.commits.append(quiet.run("rev-parse", "HEAD"))
        except GitError as error:
            _take_back(checkout, replace(quiet, interactive=False), written)
            raise _explained(error, cancellation, bool(written)) from None
    if quiet.run("rev-parse", "HEAD^{tree}") != steps.steps[-1].tree:
        landed.warnings.append(f"your hooks changed what was committed: git diff {steps.merged[:12]} HEAD")
    return landed


def _on_head(checkout: Checkout, step: Step) -> str:
    """The step's files over the last commit, to which a hook may have added changes that must stay."""
    with tempfile.TemporaryDirectory(prefix="runner-index-") as folder:
        git = checkout.repository.git.on(checkout.root, Path(folder, "index"))
        git.run("read-tree", "--no-sparse-checkout", "HEAD")
        entries = (f"{change.new_mode} {change.new_id}\t{path}" for path, change in step.paths.items())
        git.run("update-index", "--replace", "-z", "--index-info", stdin=nul_joined(entries))
        return git.text("write-tree", "--missing-ok")


def _check_identity(git: UsersGit) -> None:
    try:
        for role in ("AUTHOR", "COMMITTER"):
            git.run("var", f"GIT_{role}_IDENT")
    except GitError:
        fix = "git config --global user.name NAME; git config --global user.email ADDRESS"
        raise RunnerError("no_identity", "git does not know who you are, so it cannot commit", fix) from None


@contextlib.contextmanager
def _hooks_but(unsafe: dict[str, str], folder: Path, checkout: Checkout) -> Iterator[tuple[str, ...]]:
    """Git can turn off all hooks, but not one. So it gets a folder of stand-ins, which call those that may run."""
    if not unsafe:
        yield ()
        return
    # Not in the system's temporary folder, which may be mounted noexec.
    with tempfile.TemporaryDirectory(prefix="runner-hooks-", dir=checkout.repository.git_dir) as temporary:
        for name in HOOKS:
            if name not in unsafe and os.access(folder / name, os.X_OK):
                stand_in = Path(temporary, name)
                stand_in.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(folder / name))} "$@"\n'))
                stand_in.chmod(0o700)
        yield (f"core.hooksPath={temporary}",)


def _take_back(checkout: Checkout, git: UsersGit, written: set[str]) -> None:
    """Nothing was staged, and these paths had no edits, so the old commit holds all that they were."""
    if not written:
        return
    try:
        git.run("reset", "--quiet", "--mixed", checkout.head)
        before = checkout.files()
        for path in written - before:
            _remove(checkout.root, path)
        outside_sparse = {
            entry[2:] for entry in checkout.repository.git.fields("ls-files", "-t", "-z") if entry[0] == "S"
        }
        git.run(
            "checkout-index", "--force", "--index", "-z", "--stdin", stdin=nul_joined(written & before - outside_sparse)
        )
    except (GitError, OSError) as error:
        message = f"the result could be neither committed nor taken back: {error}"
        fix = f"git status; {checkout.branch} was at {checkout.head[:12]} before"
        raise RunnerError("half_applied", message, fix) from None


def _remove(root: Path, relative: str) -> None:
    path = unlinked_path(root, relative)
    if path and (path.is_symlink() or path.is_file()):
        path.unlink()
        with contextlib.suppress(OSError):  # up to the first folder that holds something else
            os.removedirs(path.parent)


def _explained(error: GitError, cancellation: Cancellation, was_written: bool) -> RunnerError:
    if cancellation.signal_number:
        stopped = RunnerError("cancelled", "stopped; the checkout is as it was")
        stopped.exit_code = 128 + cancellation.signal_number
        return stopped
    fix = "see what your hooks or your signing said; --message rewords the commit, and --no-hooks skips hooks"
    return RunnerError(
        "commit_failed", f"{error.message}; the checkout is as it was", fix if was_written else "git status"
    )
