"""`runner compare`, and what other commands print of candidates."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runner.cli.here import runner_here
from runner.cli.output import AsJson, RunId, say, say_json, say_rows, say_table
from runner.errors import Refusal
from runner.models import RunRecord
from runner.outcomes import State
from runner.preflight.request import SavedFlags
from runner.runs.candidates.comparison import Comparison
from runner.runs.candidates.ranking import Place
from runner.text import one_line, some_of
from runner.units import format_duration

if TYPE_CHECKING:
    from runner.preflight.plan import Plan

_HEADER = ("#", "ID", "AGENT", "OUTCOME", "PROOF", "HIDDEN", "FIXED", "FLAGS", "NEW TESTS", "LINES", "TIME", "TOKENS")


def compare(run: RunId, as_json: AsJson = False) -> None:
    """Show a task's candidates side by side, the best first, with the reason for each place.

    The ID is the group's, or any candidate's.
    """
    comparison = runner_here().handle(run).compare()
    if as_json:
        say_json(comparison.model_dump(mode="json"))
        return
    if comparison.winner:
        say(f" {comparison.winner}, for: {one_line(comparison.leading.task, 80)}", lead="winner:")
    else:
        say(f" not every candidate has ended, for: {one_line(comparison.leading.task, 80)}", lead="no winner yet:")
    say()
    say_ranking(comparison)
    say()
    say_rows(("next", command) for command in _next_commands(comparison))


def say_ranking(comparison: Comparison, *, err: bool = False) -> None:
    rows = [*map(_row_of_place, comparison.places), *map(_row_of_unfinished, comparison.unfinished)]
    used = [column for column in range(len(_HEADER)) if any(row[column] for row in rows)]
    say_table([_HEADER[column] for column in used], [[row[column] for column in used] for row in rows], err=err)
    if comparison.places:
        say(err=err)
    for place in comparison.places:
        say(f"{place.place}  {place.reason}", err=err)
    warn_of_others(comparison, err=err)


def warn_of_others(comparison: Comparison, *, err: bool = True) -> None:
    """What the winner's record does not tell."""
    for record in comparison.unsettled:
        say(f"warning: {record.id} ended as {record.outcome}, and needs you: runner diagnose {record.id}", err=err)
    for record in comparison.unfinished:
        if record.state is State.INTERRUPTED:
            say(f"warning: {record.id} was interrupted: runner recover {comparison.id}", err=err)
    if absent := comparison.absent:
        say(f"warning: not ranked, since no record is left or none was begun: {some_of(absent, 9)}", err=err)


def lineup_rows(plans: Sequence["Plan"]) -> Iterator[tuple[str, str]]:
    for plan in plans:
        agent = _agent(plan.settings.agent_command or plan.agent, plan.settings.model)
        yield "candidates", f"{plan.run_id}  {agent}, with --auth {plan.settings.auth}"


def _agent(name: str, model: str | None) -> str:
    return one_line(" ".join(filter(None, [name, model])), 40)


def _agent_of(record: RunRecord) -> str:
    """A command that was typed is shown, since "command" would not tell two of them apart."""
    try:
        typed = SavedFlags.read(Path(record.run_dir)).flags.get("agent_command")
    except Refusal:
        typed = None
    return _agent(typed or record.agent, record.model)


def _row_of_place(place: Place) -> list[str]:
    record = place.record
    proof = record.proof
    tokens = record.usage.input_tokens + record.usage.output_tokens
    return [
        str(place.place),
        record.id,
        _agent_of(record),
        str(record.outcome),
        proof.level if record.checks else "",
        proof.hidden.status if proof.hidden else "",
        str(place.fixed_tests) if proof.base else "",
        str(place.flags),
        str(place.new_tests) if proof.result else "",
        "" if record.changed_lines is None else str(record.changed_lines),
        format_duration(record.timings.get("total", 0)),
        str(tokens or ""),
    ]


def _row_of_unfinished(record: RunRecord) -> list[str]:
    row = ["-", record.id, _agent_of(record), f"{record.state} ({record.phase or 'start'})"]
    return row + [""] * (len(_HEADER) - len(row))


def _next_commands(comparison: Comparison) -> list[str]:
    if not comparison.winner:
        states = {record.state for record in comparison.unfinished}
        by_state = {State.RUNNING: ["wait", "stop"], State.INTERRUPTED: ["recover"]}
        return [f"runner {word} {comparison.id}" for state in by_state if state in states for word in by_state[state]]
    commands = comparison.leading.next
    return [f"runner clean {comparison.id}" if it.startswith("runner clean ") else it for it in commands]
