"""Preflight for a whole batch. Tasks that differ only in their words share one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.api import Runner
from runner.errors import Refusal
from runner.features.batch.progress import Options
from runner.features.batch.tasks import Shared, Task
from runner.features.cluster.checks import for_workers
from runner.preflight.plan import Plan
from runner.preflight.planner import Preflight, examine
from runner.preflight.project import Ask
from runner.preflight.request import Request
from runner.text import some_of


@dataclass(frozen=True)
class Planner:
    runner: Runner
    options: Options
    trusted: bool
    ask: Ask | None = None
    may_install: bool = True

    def plans(self, tasks: Sequence[Task], defaults: Shared) -> dict[str, Plan]:
        """By each task's key. A base becomes a commit here, so it does not move while the batch runs."""
        groups: dict[str, list[Task]] = {}
        for task in tasks:
            groups.setdefault(json.dumps(self._choices(task, defaults), sort_keys=True), []).append(task)
        plans: dict[str, Plan] = {}
        refused: dict[tuple[str, str, str], list[str]] = {}
        for choices, group in groups.items():
            preflight = self._preflight(json.loads(choices), group, ask=None if refused else self.ask)
            for problem in preflight.problems:
                refused.setdefault((problem.code, problem.message, problem.fix), []).extend(
                    task.location for task in group
                )
            if not preflight.problems:
                plan = preflight.plan().without_task()
                plan = for_workers(plan, self.runner.home) if self.options.ray else plan
                plans |= dict.fromkeys((task.key for task in group), plan)
        problems = [
            Refusal(code, message if len(locations) == len(tasks) else f"{some_of(locations)}: {message}", fix)
            for (code, message, fix), locations in refused.items()
        ]
        if problems:
            raise Refusal.of(problems)
        return plans

    def _choices(self, task: Task, defaults: Shared) -> dict[str, Any]:
        typed = self.options.flags | ({"base": self.options.base} if self.options.base is not None else {})
        own = task.entry.model_dump(include=set(Shared.model_fields), exclude_none=True)
        return defaults.model_dump(exclude_none=True) | typed | own

    def _preflight(self, flags: dict[str, Any], group: list[Task], ask: Ask | None) -> Preflight:
        # Preflight only searches the words for the login, which it can do for all of them at once.
        words = "\n".join(f"{task.entry.name}\n{task.entry.task}" for task in group)
        base = flags.pop("base", None)
        options = self.options
        request = Request(
            words, self.runner.repo, flags, base, trusted=self.trusted, untrusted=options.untrusted, agent=options.agent
        )
        return examine(request, self.runner.home, ask=ask, may_install=self.may_install)
