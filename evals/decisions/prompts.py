"""What a model is shown. Both arms get the scenario, the schema and the runner's own help; one gets the skill too."""

import functools
from collections.abc import Mapping
from pathlib import Path

from evals.command_line import commands
from evals.decisions.plan import schema_text
from runner.features.skill import NAME

_SCENARIOS = Path(__file__).with_name("scenarios")
SCENARIOS = tuple(sorted(path.stem for path in _SCENARIOS.glob("*.md")))
ARMS = ("skill", "control")

_BRIEF = """\
This is a planning exercise. You are a developer's coding assistant, and the situation below is on their machine, not
on this one. That machine has a command named `runner`, whose help is in `runner-help.txt`. Carry nothing out.

Decide what you would do about each lettered item. Your answer is `plan.json`, in the format of `plan.schema.json`.
Write each command in full, as you would type it, up to the point at which you could report to the user. Where you
would need the id of a run that does not exist yet, write `NEW_ID`.
"""


def scenario_text(scenario: str) -> str:
    return (_SCENARIOS / f"{scenario}.md").read_text()


@functools.cache
def shared_files() -> dict[str, str]:
    pages = [
        command.get_help(command.context_class(command, info_name=f"runner {name}", terminal_width=110))
        for name, command in commands().items()
    ]
    return {"runner-help.txt": "\n\n\n".join(pages) + "\n", "plan.schema.json": schema_text()}


def task(scenario: str, arm: str) -> str:
    """For a Codex that has the files in its workspace."""
    use_skill = f"Use ${NAME}.\n\n" if arm == "skill" else ""
    return f"{use_skill}{_BRIEF}Write that file here, and change no other.\n\n## Situation\n\n{scenario_text(scenario)}"


def standalone(scenario: str, arm: str, skill: Mapping[str, bytes]) -> str:
    """For any model: one text that holds every file."""
    pages = {f"{NAME}/{name}": data.decode() for name, data in skill.items() if name.endswith(".md")}
    files = (pages if arm == "skill" else {}) | shared_files()
    attached = "".join(f'\n<file name="{name}">\n{text}</file>\n' for name, text in files.items())
    use_skill = f"Use the skill {NAME}, which is attached.\n\n" if arm == "skill" else ""
    situation = f"## Situation\n\n{scenario_text(scenario)}"
    return f"{use_skill}{_BRIEF}Reply with that file alone.\n\n{situation}\n## Files\n{attached}"
