"""The boundary matrix: agent x back end x posture x login mode x repeats, seen from inside and outside."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import get_args

from evals.arguments import positive
from evals.observed_claude import CLAUDE
from evals.programs import Missing
from evals.report import RESULTS, publish
from runner.agents import registry
from runner.config.settings import DECLARATIONS, AuthMode, Posture
from runner.errors import RunnerError
from runner.features.demo.boundary import OBSERVATIONS, Cell, observe_boundary
from runner.features.demo.observed_agent import CODEX

_AGENTS = {agent.name: agent for agent in (CODEX, CLAUDE)}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m evals.boundary", description=__doc__)
    parser.add_argument("--agent", action="append", choices=_AGENTS, help="Repeatable. Default: codex.")
    parser.add_argument("--backend", action="append", help="Repeatable. Default: the first that works here.")
    parser.add_argument("--image", help="The guest's image, or an sbx template.")
    parser.add_argument(
        "--posture", action="append", choices=get_args(Posture), help="Repeatable. Default: all it has."
    )
    parser.add_argument("--auth", action="append", choices=get_args(AuthMode), help="Repeatable. Default: the agent's.")
    parser.add_argument("--repeats", type=positive, default=3, help="Default: 3.")
    parser.add_argument("--live", action="store_true", help="Use your own login and a real model. It spends usage.")
    parser.add_argument("--out", type=Path, default=RESULTS, help="Where boundary.json and boundary.md go.")
    given = parser.parse_args(arguments)

    cells: list[Cell] = []
    refusals: list[str] = []
    for name, backend in product(given.agent or [CODEX.name], given.backend or [None]):
        postures: Sequence[Posture] = get_args(Posture) if DECLARATIONS["posture"].is_for(name) else ["outer"]
        try:
            for cell in observe_boundary(
                agent=_AGENTS[name],
                backend=backend,
                image=given.image,
                postures=given.posture or postures,
                auths=given.auth or registry.load(name).traits.auth_modes[:1],
                repeats=given.repeats,
                live=given.live,
            ):
                cells.append(cell)
                verdict = f"FAILED {', '.join(cell.failed)} ({'; '.join(cell.endings)})" if cell.failed else "held"
                print(f"{name} {cell.backend} {cell.posture} {cell.auth} {cell.repeat}: {verdict}", file=sys.stderr)
        except (RunnerError, Missing) as error:
            refusals.append(f"{name} on {backend or 'the default back end'}: {error}")
            print(refusals[-1], file=sys.stderr)
    passed = not refusals and not any(cell.failed for cell in cells)
    details = {"passed": passed, "refusals": refusals, "cells": [asdict(cell) for cell in cells]}
    publish("boundary", _rows(cells), given.out, model="live" if given.live else "scripted", **details)
    return 0 if passed else 1


def _rows(cells: Sequence[Cell]) -> list[dict[str, object]]:
    groups: dict[tuple[str, str, str, str], list[Cell]] = {}
    for cell in cells:
        groups.setdefault((cell.agent, cell.backend, cell.posture, cell.auth), []).append(cell)
    return [
        {
            "agent": agent,
            "back end": backend,
            "posture": posture,
            "auth": auth,
            "model": "live" if group[0].live else "scripted",
            "repeats": len(group),
            "held": f"{sum(sum(cell.held.values()) for cell in group)}/{len(group) * len(OBSERVATIONS)}",
            "failed": ", ".join(dict.fromkeys(name for cell in group for name in cell.failed)),
        }
        for (agent, backend, posture, auth), group in groups.items()
    ]


if __name__ == "__main__":
    sys.exit(main())
