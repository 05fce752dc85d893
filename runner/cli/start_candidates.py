"""`runner start --candidates`, once the plans are made."""

from collections.abc import Sequence
from typing import Any

from runner.api import Runner
from runner.cli.candidates import lineup_rows, say_ranking, warn_of_others
from runner.cli.live import progress
from runner.cli.output import say, say_json, say_rows
from runner.cli.summary import show_result
from runner.preflight.plan import Plan


def shown(plans: Sequence[Plan]) -> dict[str, Any]:
    """What the plans have in common, and each whole under `candidates`."""
    each = [plan.shown() for plan in plans]
    first, *others = (it["settings"] for it in each)  # each has only the keys that its agent knows
    settings = {key: value if all(it.get(key) == value for it in others) else None for key, value in first.items()}
    warnings = list(dict.fromkeys(warning for plan in plans for warning in plan.warnings))
    return each[0] | {"settings": settings, "warnings": warnings, "candidates": each}


def run_group(runner: Runner, plans: Sequence[Plan], *, as_json: bool) -> int:
    say_rows(lineup_rows(plans), err=True)
    with progress(labels={str(plan.run_id): str(number) for number, plan in enumerate(plans, 1)}) as listener:
        comparison = runner.execute_group(plans, listener)
    say(err=True)
    say_ranking(comparison, err=True)
    say(err=True)
    return show_result(comparison.record_with_warnings, as_json=as_json)


def detach_group(runner: Runner, plans: Sequence[Plan], *, as_json: bool) -> None:
    handle = runner.launch_group(plans, lambda event: say(f"warning: {event.text}", err=True), detached=True)
    comparison = handle.compare()
    records = [*comparison.unfinished, *(place.record for place in comparison.places)]
    for warning in dict.fromkeys(warning for record in records for warning in record.warnings):
        say(f"warning: {warning}", err=True)
    warn_of_others(comparison)
    if as_json:
        say_json(comparison.record.model_dump(mode="json"))
        return
    say(f" {handle.id}", lead="started:", colour="cyan")
    say_rows(lineup_rows(plans))
    say_rows(("next", f"runner {command} {handle.id}") for command in ("wait", "compare"))
