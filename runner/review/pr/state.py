"""What `pr` has published of a run, kept beside its record so that a follow-up or a second try goes on from there."""

from runner.errors import RunnerError
from runner.files import write_atomically
from runner.models import Model
from runner.store.home import RunPaths
from runner.store.taken import with_earlier_runs

_STATE = "pull-request.json"


class Push(Model):
    run_id: str
    base_commit: str
    result_commit: str
    """These two are the run's."""
    commit: str
    """What was made of the result."""


class Publication(Model):
    remote: str
    branch: str
    target: str
    base: str
    pushed: Push | None = None
    pending: Push | None = None
    """Written before a push. Only the remote can tell whether one that was cut short has arrived."""
    kept_tip: str | None = None
    """A tip of the branch that somebody else pushed, or that a run took as its base. No later push may drop it."""
    unfinished_by: str | None = None
    """The run whose `pr` chose this branch, until that command has got to its end."""
    number: int | None = None
    url: str | None = None
    title: str | None = None
    """As the runner last set it. Any other title is somebody's choice, and stays."""


def read_publication(paths: RunPaths, *, new: bool) -> Publication | None:
    """Of this run, or else of the nearest one that it continues. For ``new``, only one that is still to be finished."""
    if new:
        own = _readable(paths)
        return own if own and own.unfinished_by == paths.id else None
    for run in with_earlier_runs(paths):
        try:
            return Publication.model_validate_json((run.evidence / _STATE).read_bytes())
        except FileNotFoundError:
            continue
        except ValueError:
            raise RunnerError("damaged_run", f"{run.evidence / _STATE} cannot be read", "pass --new") from None
    return None


def write_publication(paths: RunPaths, publication: Publication) -> None:
    """Also for the earlier runs, which must not take the branch back. One with another pull request keeps that."""
    for run in with_earlier_runs(paths):
        if run != paths and _is_of_another(run, publication):
            return
        write_atomically(run.evidence / _STATE, publication.model_dump_json(indent=2).encode())


def _is_of_another(run: RunPaths, publication: Publication) -> bool:
    stored = _readable(run)
    return stored is not None and (stored.remote, stored.branch) != (publication.remote, publication.branch)


def _readable(run: RunPaths) -> Publication | None:
    try:
        return Publication.model_validate_json((run.evidence / _STATE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
