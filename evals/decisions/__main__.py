"""Fresh-context decisions: scenarios x models x repeats, with the skill and without it."""

import argparse
import itertools
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from evals.arguments import positive
from evals.decisions import cells, prompts, scorer
from evals.decisions.asking import ask_all
from evals.decisions.cells import Cell
from evals.decisions.plan import schema_text
from evals.report import publish
from runner.errors import RunnerError, UsageError, describe


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    try:
        if given.command == "schema":
            print(schema_text(), end="")
            return 0
        if given.command == "export":
            _, written = _write_prompts(given, "external")
            print(f"Wrote {len(written)} prompts as {given.folder}/*/prompt.md")
            print(f"Save each reply beside its prompt as generated/{scorer.PLAN_FILE}, and then run:")
            print(f"python -m evals.decisions score {given.folder}")
            return 0
        if given.command == "run":
            _run(given)
        return _report(given.folder)
    except (RunnerError, OSError) as error:
        print(describe(error), file=sys.stderr)
        return getattr(error, "exit_code", 1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m evals.decisions", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="Put each cell to a new Codex, and score the plans.")
    run.add_argument("--live", action="store_true", help="Use your own login and real models. It spends usage.")
    export = commands.add_parser("export", help="Write the prompts, for answering elsewhere.")
    for command in (run, export):
        command.add_argument("folder", type=Path, help="A new folder.")
        command.add_argument("--model", action="append", required=command is export, help="Repeatable.")
        command.add_argument("--scenario", action="append", choices=prompts.SCENARIOS, help="Repeatable. Default: all.")
        command.add_argument("--repeats", type=positive, default=1, help="Default: 1.")
    commands.add_parser("score", help="Score a folder. Earlier scores stay.").add_argument("folder", type=Path)
    commands.add_parser("schema", help="Print the plan's schema.")
    return parser


def _run(given: argparse.Namespace) -> None:
    if given.live != bool(given.model):
        message = "--live and --model go together: a scripted answer must not carry a model's name"
        raise UsageError("bad_option", message, "give both, or neither")
    snapshot, written = _write_prompts(given, "live" if given.live else "scripted")
    for cell in ask_all(given.folder, snapshot, written, live=given.live):
        assert cell.run
        ending = "answered" if cell.answered else f"{cell.run['outcome']} in run {cell.run['id']}: {cell.run['reason']}"
        print(f"{cell.name}: {ending}", file=sys.stderr)


def _write_prompts(
    given: argparse.Namespace, source: Literal["scripted", "live", "external"]
) -> tuple[Path, list[Cell]]:
    snapshot = cells.begin(given.folder)
    written = {}
    skill = cells.files_in(snapshot)
    digest = cells.checked_hash(snapshot)
    # The arms alternate, so that an evaluation that is cut short still compares like with like.
    for repeat, model, scenario, arm in itertools.product(
        range(1, given.repeats + 1), given.model or ["scripted"], given.scenario or prompts.SCENARIOS, prompts.ARMS
    ):
        used = digest if arm == "skill" else None
        cell = Cell(scenario=scenario, arm=arm, model=model, repeat=repeat, source=source, skill=used)
        cell.save(given.folder)
        prompt = prompts.standalone(scenario, arm, skill) if source == "external" else prompts.task(scenario, arm)
        (given.folder / cell.name / "prompt.md").write_text(prompt)
        written[cell.name] = cell
    return snapshot, list(written.values())


def _report(folder: Path) -> int:
    """The control is there for comparison, so only the skill's arm decides the exit code."""
    scored = list(cells.score_all(folder))
    groups: dict[tuple[str, ...], list[list[dict[str, Any]]]] = {}
    for cell, scores in scored:
        groups.setdefault((cell.source, cell.model, cell.scenario, cell.arm), []).append(scores)
    rows = [
        dict(zip(("source", "model", "scenario", "arm"), key, strict=True)) | _tally(group)
        for key, group in groups.items()
    ]
    details = [cell.model_dump() | {"scores": scores} for cell, scores in scored]
    publish("decisions", rows, folder, scorer=scorer.version(), cells=details)
    if any(cell.source == "scripted" for cell, _ in scored):
        print("Scripted: both arms replay one fixed plan. This tests the harness, and says nothing of any model.")
    return 0 if all(scores and scores[-1]["passed"] for cell, scores in scored if cell.arm == "skill") else 1


def _tally(group: list[list[dict[str, Any]]]) -> dict[str, object]:
    newest = [scores[-1] for scores in group if scores]
    earlier = [scores[-2] for scores in group if len(scores) > 1]
    faults = Counter(code for score in newest for code in {fault["code"] for fault in score["faults"]})
    return {
        "passed": _pass_rate(newest),
        "earlier": _pass_rate(earlier),
        "no answer": len(group) - len(newest),
        "faults": ", ".join(f"{code} ({count})" for code, count in sorted(faults.items())),
    }


def _pass_rate(scores: list[dict[str, Any]]) -> str:
    versions = ", ".join(sorted({score["scorer"] for score in scores}))
    return f"{sum(score['passed'] for score in scores)}/{len(scores)} by {versions}" if scores else ""


if __name__ == "__main__":
    sys.exit(main())
