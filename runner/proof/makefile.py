"""A Makefile's statements, and which of them a goal depends on. The file is only read."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

NAMES = ("GNUmakefile", "makefile", "Makefile")
"""In the order in which make looks for them."""

# A line with its continuations, and the recipe below it.
_STATEMENT = re.compile(r"(?m)^define\b(?s:.*?)^endef.*\n|(?:.*\\\n)*.*\n(?:\t(?:.*\\\n)*.*\n)*")
_NOTHING = re.compile(r"(?m)(?<!\\\n)^ *(#.*)?\r?\n")
_ASSIGNMENT = re.compile(r" *(?:(?:export|override) +)*([\w.-]+) *([:+?!]*)=(.*)", re.DOTALL)
_RULE = re.compile(r"([^\s:#=][^:#=\n]*)::?([^\n;]*);?(.*)", re.DOTALL)
_REFERENCE = re.compile(r"(?<!\$)\$[({]([\w.-]+)[)}]")
_DEEPEST = 5
_LONGEST = 100_000


@dataclass(frozen=True)
class Statement:
    text: str
    variable: str = ""
    value: str = ""
    appends: bool = False
    targets: tuple[str, ...] = ()
    prerequisites: str = ""
    recipe: str = ""


class Makefile:
    def __init__(self, text: str) -> None:
        self.statements = [_parse(found) for found in _STATEMENT.findall(_NOTHING.sub("", f"{text}\n\n"))]
        self._values = {"MAKE": "make", "CURDIR": "."}
        for statement in self.statements:
            if name := statement.variable:
                before = self._values.get(name, "") if statement.appends else ""
                self._values[name] = f"{before} {statement.value}".strip()

    @property
    def included(self) -> list[str]:
        lines = (re.match(r"[-s]?include +(.*)", statement.text) for statement in self.statements)
        return [name for line in lines if line for name in self.expand(line[1]).split()]

    def rules_for(self, goals: Collection[str]) -> list[Statement]:
        """With no goal, the default one's."""
        rules = [statement for statement in self.statements if statement.targets]
        wanted = set(goals or self._default_goal(rules))
        reached: list[Statement] = []
        while more := [rule for rule in rules if self.makes(rule, wanted)]:
            reached += more
            rules = [rule for rule in rules if not self.makes(rule, wanted)]
            wanted = {word for rule in more for word in self.expand(rule.prerequisites).split()}
        return reached

    def makes(self, rule: Statement, wanted: Iterable[str]) -> bool:
        patterns = self.expand(" ".join(rule.targets)).replace("%", "*").split()
        return any(fnmatchcase(name, pattern) for name in wanted for pattern in patterns)

    def script_of(self, rule: Statement) -> str:
        """The recipe, as a shell would get it."""
        first = next(iter(rule.prerequisites.split()), "")
        recipe = rule.recipe.replace("$<", first).replace("$^", rule.prerequisites)
        return re.sub(r"(?m)^\s*[@+-]*", "", self.expand(recipe)).replace("$$", "$")

    def expand(self, text: str) -> str:
        for _ in range(_DEEPEST):
            text = _REFERENCE.sub(lambda name: self._values.get(name[1], f"${name[1]}"), text)[:_LONGEST]
        return text

    def _default_goal(self, rules: list[Statement]) -> list[str]:
        targets = (target for rule in rules for target in rule.targets if target[0] != "." and "%" not in target)
        return self.expand(self._values.get(".DEFAULT_GOAL") or next(targets, "")).split()


def _parse(text: str) -> Statement:
    line = text.replace("\\\n", " ")
    if assignment := _ASSIGNMENT.match(line):
        return Statement(text, variable=assignment[1], value=assignment[3].strip(), appends=assignment[2] == "+")
    if rule := _RULE.match(line):
        return Statement(text, targets=tuple(rule[1].split()), prerequisites=rule[2], recipe=rule[3])
    return Statement(text)
