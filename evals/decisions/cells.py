"""An evaluation's folder. Each cell keeps what a model generated, frozen, and every score that it was given.

FOLDER/skill-HASH/                 the snapshot of the skill
FOLDER/NAME/cell.json, prompt.md   what was asked, and of whom
FOLDER/NAME/generated/             plan.json, and whatever else the model made
FOLDER/NAME/frozen.json            the hashes of those files
FOLDER/NAME/scores.jsonl           one line each time that it was scored
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from evals.decisions import scorer
from evals.decisions.expectations import EXPECTED
from runner.errors import Refusal, UsageError
from runner.features.skill.files import skill_files
from runner.guest_tree import Entry, GuestTree
from runner.models import now
from runner.units import MIB

_FILE_LIMIT = 200 * MIB  # above what a run saves of one file, or keeps of one log


class Cell(BaseModel):
    scenario: str
    arm: str
    model: str
    repeat: int
    source: Literal["scripted", "live", "external"]
    skill: str | None
    """The snapshot's hash. The control has none."""
    run: dict[str, Any] | None = None
    """The run's `id`, `outcome` and `reason`."""
    answered: bool = False
    """Whether the model finished its turn. One that could not be reached has no score, and not a bad one."""

    @property
    def name(self) -> str:
        return f"{self.scenario}.{self.arm}.{re.sub(r'[^A-Za-z0-9._-]', '_', self.model)}.{self.repeat}"

    def save(self, folder: Path) -> None:
        (folder / self.name / "generated").mkdir(parents=True, exist_ok=True)
        (folder / self.name / "cell.json").write_text(self.model_dump_json(indent=2) + "\n")


def files_in(folder: Path) -> dict[str, bytes]:
    """A link counts as the text of its target, and is not followed."""
    tree = GuestTree(folder)
    entries = sorted(tree.walk(), key=lambda entry: entry.path)
    return {entry.path: read_entry(tree, entry) for entry in entries if not entry.is_folder}


def read_entry(tree: GuestTree, entry: Entry) -> bytes:
    return os.fsencode(tree.read_link(entry.path)) if entry.is_link else tree.read(entry.path, _FILE_LIMIT) or b""


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        (folder / name).chmod(0o444)


def hash_of(files: Mapping[str, bytes]) -> str:
    return hashlib.sha256(json.dumps(_hashes(files), sort_keys=True).encode()).hexdigest()[:16]


def begin(folder: Path) -> Path:
    """Make an evaluation's folder, and return the snapshot of the skill in it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            "folder_in_use", f"{folder} is not empty, and answers are never overwritten", "name a new folder"
        )
    files = skill_files()
    snapshot = folder.resolve() / f"skill-{hash_of(files)}"
    write_files(snapshot, files)
    return snapshot


def checked_hash(snapshot: Path) -> str:
    found = hash_of(files_in(snapshot))
    if snapshot.name != f"skill-{found}":
        raise Refusal(
            "snapshot_changed", f"{snapshot} was changed during the evaluation", "begin again in a new folder"
        )
    return found


def freeze(place: Path) -> dict[str, bytes]:
    """What the cell generated. It is sealed when first read, and refused if it differs later."""
    generated = files_in(place / "generated")
    seal = place / "frozen.json"
    if not seal.exists():
        write_files(place, {seal.name: json.dumps(_hashes(generated), indent=2).encode()})
    elif json.loads(seal.read_bytes()) != _hashes(generated):
        message = f"{place / 'generated'} has changed since it was frozen"
        raise Refusal("output_changed", message, "restore it, and put a new answer in a new folder")
    return generated


def score_all(folder: Path) -> Iterator[tuple[Cell, list[dict[str, Any]]]]:
    """Score each cell that has an answer. Yield every cell with all its scores, the newest last."""
    cells = [(path.parent, _read_cell(path)) for path in sorted(folder.glob("*/cell.json"))]
    if not cells:
        raise UsageError("no_cells", f"{folder} holds no evaluation", "name a folder that `run` or `export` made")
    # All are checked before any is scored, so that a refusal leaves no half of a scoring.
    answers = {place: freeze(place) for place, cell in cells if cell.answered or _was_filled_in(place, cell)}
    for place, cell in cells:
        if place not in answers:
            yield cell, []
            continue
        faults = scorer.score(cell.scenario, answers[place])
        if cell.run and cell.run["outcome"] == "credential_leak":  # the runner has kept those files back
            faults = [scorer.Fault("credential_material", "the run")]
        score = {"scorer": scorer.version(), "at": now().isoformat(), "passed": not faults}
        with (place / "scores.jsonl").open("a") as stream:
            stream.write(json.dumps({**score, "faults": [asdict(fault) for fault in faults]}) + "\n")
        yield cell, [json.loads(line) for line in (place / "scores.jsonl").read_text().splitlines()]


def _was_filled_in(place: Path, cell: Cell) -> bool:
    has_answer = (place / "generated" / scorer.PLAN_FILE).exists() or (place / "frozen.json").exists()
    return cell.source == "external" and has_answer


def _read_cell(path: Path) -> Cell:
    try:
        cell = Cell.model_validate_json(path.read_bytes())
    except ValidationError:
        raise UsageError("bad_cell", f"{path} is damaged", "restore it, or move its folder away") from None
    if cell.scenario not in EXPECTED:
        raise UsageError("bad_cell", f"{path} names a scenario that does not exist", "move its folder away")
    return cell


def _hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
