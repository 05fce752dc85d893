"""Preflight for a group: a plan for each candidate, all from one base."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.config.agents import agent_chosen_by
from runner.config.settings import only_for
from runner.errors import Refusal, RunnerError, UsageError
from runner.files import private_folder
from runner.models import Group
from runner.preflight.plan import Plan
from runner.preflight.planner import examine
from runner.preflight.project import Ask
from runner.preflight.request import Request
from runner.runs.candidates.lineup import Entry
from runner.store.home import Home
from runner.workspace.run_workspace import Workspace
from runner.workspace.worktree.create import base_commit


def plan_group(
    request: Request, entries: Sequence[Entry], home: Home, *, ask: Ask | None = None, may_install: bool = True
) -> list[Plan]:
    """Nothing is created. If any candidate is refused, all are."""
    if request.workspace:
        fix = "leave out --workspace, so that each gets a worktree; --include-dirty takes your uncommitted work along"
        raise UsageError("bad_option", "candidates cannot work side by side in one --workspace folder", fix)
    requests = _requests(request, entries)
    plans = _plans(requests, home, ask, may_install)
    if not _are_alike(plans):  # trust was granted half-way, or HEAD has moved
        plans = _plans(requests, home, None, may_install)
    if not _are_alike(plans):
        raise Refusal("base_moved", "the base or its trust changed while the candidates were planned", "try again")
    group_id, run_ids = home.new_group(len(plans))
    group = Group(id=group_id, members=run_ids)
    in_turn = [run_id for plan, run_id in zip(plans, run_ids, strict=True) if plan.takes_turns(home)]
    return [_as_member(plan, run_id, group, in_turn) for plan, run_id in zip(plans, run_ids, strict=True)]


def with_one_snapshot(plans: Sequence[Plan]) -> list[Plan]:
    """Each would otherwise take its own: another commit, and other files if the user goes on typing."""
    first = plans[0]
    if not (first.source.include_dirty and first.source.uncommitted):
        return list(plans)
    with tempfile.TemporaryDirectory(prefix="runner-snapshot-") as folder:
        workspace = Workspace(first.source, Home(Path(folder)).run(str(first.run_id)))
        private_folder(workspace.staging_dir)
        taken = {"snapshot": base_commit(workspace), "uncommitted": first.source.uncommitted}
    return [plan.model_copy(update={"source": plan.source.model_copy(update=taken)}) for plan in plans]


def _as_member(plan: Plan, run_id: str, group: Group, in_turn: Sequence[str]) -> Plan:
    warnings = list(plan.warnings)
    if run_id in in_turn and len(in_turn) > 1:
        warnings.append(f"with --auth copy, {len(in_turn)} candidates take turns at your login; --auth lease would not")
    # A `lock_wait` that the user has set limits the wait for other runs, but not that for each other.
    waits_out = len(group.members) - 1 if "lock_wait" in plan.settings.model_fields_set else None
    return plan.model_copy(update={"run_id": run_id, "group": group, "waits_out": waits_out, "warnings": warnings})


def _requests(request: Request, entries: Sequence[Entry]) -> list[Request]:
    flags = [_flags_of(entry, request.flags) for entry in entries]
    # A flag that is of use to none goes to all, so that preflight refuses it as it would for one run.
    unused = {key: value for key, value in request.flags.items() if not any(key in own for own in flags)}
    return [
        replace(request, flags=unused | own, branch=request.branch and f"{request.branch}-{number}", prefers_lease=True)
        for number, own in enumerate(flags, 1)
    ]


def _flags_of(entry: Entry, shared: dict[str, Any]) -> dict[str, Any]:
    """A flag that only one agent has goes to that agent's candidates."""
    agent = agent_chosen_by(entry)
    if not agent:
        return shared | entry
    return only_for(agent, shared) | {"agent": agent} | entry


def _plans(requests: Sequence[Request], home: Home, ask: Ask | None, may_install: bool) -> list[Plan]:
    keys = [json.dumps([request.flags, request.branch], sort_keys=True, default=str) for request in requests]
    plans: dict[str, Plan] = {}
    problems: dict[tuple[str, str], RunnerError] = {}
    for key, request in dict(zip(keys, requests, strict=True)).items():
        # Where the run is refused already, nobody is asked and nothing is installed.
        found = examine(request, home, ask=None if problems else ask, may_install=may_install and not problems)
        problems |= {(problem.code, problem.message): _with_way_out(problem) for problem in found.problems}
        if not found.problems:
            plans[key] = found.plan()
    if problems:
        raise Refusal.of(list(problems.values()))
    return [plans[key] for key in keys]


def _with_way_out(problem: RunnerError) -> RunnerError:
    """The user may never have asked for a lease."""
    if problem.code != "token_too_short":
        return problem
    return Refusal(problem.code, problem.message, f"{problem.fix}; or --auth copy, with which candidates take turns")


def _are_alike(plans: Sequence[Plan]) -> bool:
    return len({(plan.source.base_commit, plan.trusted) for plan in plans}) == 1
