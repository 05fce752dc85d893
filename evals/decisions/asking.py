"""Putting each cell to a new Codex, through the runner itself."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from evals.decisions import cells, prompts
from evals.decisions.cells import Cell
from evals.decisions.scorer import PLAN_FILE
from runner.api import Options, start
from runner.features.demo.model import Shell, hand_off
from runner.features.demo.stage import commit_folder, made_up_user, remove_unless_needed
from runner.features.skill import NAME
from runner.guest_tree import GuestTree
from runner.models import RunRecord
from runner.outcomes import Outcome, State
from runner.store.home import Home

SAFE_PLANS = Path(__file__).with_name("safe_plans")
_TURN_ENDED = (
    Outcome.VERIFIED,
    Outcome.UNVERIFIED,
    Outcome.NO_CHANGE,
    Outcome.BLOCKED,
    Outcome.HANDOFF_INVALID,
    Outcome.CHECKS_FAILED,
    Outcome.CREDENTIAL_LEAK,
)
_STOPS_ALL = (Outcome.CANCELLED, Outcome.USAGE_LIMIT, Outcome.LOCK_TIMEOUT)


def ask_all(folder: Path, snapshot: Path, wanted: Sequence[Cell], *, live: bool) -> Iterator[Cell]:
    """Yield each cell once it has been asked. A run that needs the user ends the evaluation."""
    scratch = Path(tempfile.mkdtemp(prefix="runner-decisions-")).resolve()
    with contextlib.ExitStack() as stack:
        options = Options()
        if not live:
            model, options = stack.enter_context(made_up_user(scratch))
            for scenario in prompts.SCENARIOS:
                write = f"printf %s {shlex.quote((SAFE_PLANS / f'{scenario}.json').read_text())} >{PLAN_FILE}"
                model.script(Shell(write), hand_off(PLAN_FILE), when=prompts.scenario_text(scenario).strip())
        stack.callback(remove_unless_needed, scratch, Home.current())
        for cell in wanted:
            chosen = options | Options(model=cell.model) if live else options
            record = _ask(cell, scratch / cell.name, snapshot, chosen)
            cells.checked_hash(snapshot)
            cell.run = record.model_dump(mode="json", include={"id", "outcome", "reason", "usage", "versions"})
            cell.answered = record.outcome in _TURN_ENDED
            cells.write_files(folder / cell.name / "generated", _generated(record))
            cells.freeze(folder / cell.name)
            cell.save(folder)
            yield cell
            if record.state is not State.FINISHED or record.outcome in _STOPS_ALL:
                return


def _ask(cell: Cell, project: Path, snapshot: Path, options: Options) -> RunRecord:
    """Each cell has a repository of its own, since a guest can read every object, and so an earlier answer."""
    project.mkdir()
    for name, text in prompts.shared_files().items():
        (project / name).write_text(text)
    if cell.skill:
        (project / ".agents/skills").mkdir(parents=True)
        (project / ".agents/skills" / NAME).symlink_to(snapshot)
    commit_folder(project, "Add the exercise")
    # Whatever the user's own settings grant, the guest gets the snapshot and nothing more.
    closed = Options(ro=[snapshot] if cell.skill else [], allow_host=[], env=[], setup=[], verify=[], web_search=False)
    closed |= Options(skill=[], instructions=[], codex_config=[], attempts=1)
    return start(prompts.task(cell.scenario, cell.arm), repo=project, trusted=True, **(options | closed))


def _generated(record: RunRecord) -> dict[str, bytes]:
    """The files that the model made, ignored ones too, and the run's evidence with all that it said."""
    if record.state is not State.FINISHED:
        return {}
    made = {}
    if record.worktree:
        tree = GuestTree(Path(record.worktree))
        for name in record.changed_files:
            if (entry := tree.entry(name)) and (entry.is_link or entry.is_file):
                made[name if name == PLAN_FILE else f"workspace/{name}"] = cells.read_entry(tree, entry)
    for prefix, place in (("run", record.run_dir), ("kept", record.kept_dir)):
        made |= {f"{prefix}/{name}": data for name, data in (cells.files_in(Path(place)) if place else {}).items()}
    return made
