"""How much of a run's work a branch has already."""

from runner.errors import RunnerError
from runner.models import RunRecord
from runner.store.home import Home
from runner.store.records import load_record
from runner.workspace.git import Git
from runner.workspace.saving.message import TRAILER
from runner.workspace.saving.stored_result import StoredResult
from runner.workspace.trial_merge import is_ancestor


def starting_point(home: Home, git: Git, record: RunRecord, result: StoredResult, head: str) -> str:
    """The base, unless ``head`` has part of the work already: merged by hand, or applied from an earlier run."""
    since = result.base
    shared = git.attempt("merge-base", head, result.commit)
    if shared and is_ancestor(git, since, shared):
        since = shared
    seen = {record.id}
    while (earlier := record.continued_from) and earlier not in seen:
        seen.add(earlier)
        try:
            record = load_record(home.run(earlier))
        except RunnerError:
            break  # its evidence was cleaned away
        if record.base_commit != result.base:
            break  # before `--onto`, results differ from this one by their base too
        commit = record.result_commit
        search = ("rev-list", "-1", f"--grep=^{TRAILER}: {earlier}$", head, f"^{since}")
        if commit and is_ancestor(git, since, commit) and git.text(*search):
            return commit
    return since
