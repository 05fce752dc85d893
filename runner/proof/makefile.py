"""A Makefile's statements, and which of them a goal depends on. The file is only read."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import groupby

NAMES = ("GNUmakefile", "makefile", "Makefile")
"""In the order in which make looks for them."""

# A line with its continuations, and the recipe below it.
_STATEMENT = re.compile(r"(?m)^define\b(?s:.*?)(?:^endef.*\n|\Z)|(?:.*\\\n)*.*\n(?:\t(?:.*\\\n)*.*\n)*")
_NOTHING = re.compile(r"(?m)(?<!\\\n)^ *(#.*)?\n")
_CONDITIONAL = re.compile(r" *(ifn?def|ifn?eq|else|endif)(?![\w.:-]).*")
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
    conditional: str = ""
    """Its keyword, such as `ifdef` or `endif`."""


class Makefile:
    def __init__(self, text: str) -> None:
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        self.statements = _with_whole_recipes(map(_parse, _STATEMENT.findall(_NOTHING.sub("", f"{text}\n\n"))))
        self._values = {"MAKE": "make", "CURDIR": "."}
        for statement in self.statements:
            if name := statement.variable:
                before = self._values.get(name, "") if statement.appends else ""
                self._values[name] = f"{before} {statement.value}".strip()

    @property
    def included(self) -> list[str]:
        lines = (re.match(r"[-s]?include +(.*)", statement.text) for statement in self.statements)
        names = " ".join(line[1] for line in lines if line).replace("$(wildcard ", "")
        return [name.rstrip(")") for name in self.expand(names).split()]

    @property
    def default_goal(self) -> list[str]:
        targets = (target for rule in self.statements for target in rule.targets)
        first = next((target for target in targets if target[0] != "." and "%" not in target), "")
        return self.expand(self._values.get(".DEFAULT_GOAL") or first).split()

    def rules_for(self, goals: Collection[str]) -> list[Statement]:
        """With no goal, the default one's."""
        unreached = defaultdict(list)
        for rule in self.statements:
            for target in self._targets_of(rule):
                unreached[target].append(rule)
        patterns = [target for target in unreached if "*" in target]
        wanted = list(goals or self.default_goal)
        reached: dict[Statement, None] = {}
        while wanted:
            name = wanted.pop()
            for target in (name, *(pattern for pattern in patterns if fnmatchcase(name, pattern))):
                rules = [rule for rule in unreached.pop(target, ()) if rule not in reached]
                reached |= dict.fromkeys(rules)
                wanted += self.prerequisites_of(rules)
        return list(reached)

    def prerequisites_of(self, rules: Iterable[Statement]) -> set[str]:
        return {word for rule in rules for word in self.expand(rule.prerequisites).split()} - {"|"}

    def made_by(self, rule: Statement, wanted: set[str]) -> set[str]:
        targets = self._targets_of(rule)
        patterns = (target for target in targets if "*" in target)
        return wanted.intersection(targets) | {name for it in patterns for name in wanted if fnmatchcase(name, it)}

    def script_of(self, rule: Statement) -> str:
        """The recipe, as a shell would get it."""
        first = next(iter(rule.prerequisites.split()), "")
        recipe = rule.recipe.replace("$<", first).replace("$^", rule.prerequisites)
        return re.sub(r"(?m)^\s*[@+-]*", "", self.expand(recipe)).replace("$$", "$")

    def expand(self, text: str) -> str:
        for _ in range(_DEEPEST):
            text = _REFERENCE.sub(lambda name: self._values.get(name[1], f"${name[1]}"), text)[:_LONGEST]
        return text

    def _targets_of(self, rule: Statement) -> list[str]:
        return self.expand(" ".join(rule.targets)).replace("%", "*").split()


def _with_whole_recipes(parsed: Iterable[Statement]) -> list[Statement]:
    """A conditional does not end the rule above it."""
    statements: list[Statement] = []
    for is_conditional, group in groupby(parsed, lambda statement: bool(statement.conditional)):
        run = list(group)
        if is_conditional and statements and statements[-1].targets:
            rule = statements.pop()
            # Only whole blocks join its text, so that the rule can be moved or left out.
            end = _end_of_whole_blocks(run)
            text = rule.text + "".join(line.text for line in run[:end])
            recipe = rule.recipe + "".join(line.recipe for line in run)
            run[:end] = [replace(rule, text=text, recipe=recipe)]
        statements += run
    return statements


def _end_of_whole_blocks(conditionals: Sequence[Statement]) -> int:
    depth = 0
    end = 0
    for count, line in enumerate(conditionals, 1):
        if line.conditional.startswith("if"):
            depth += 1
        elif not depth:
            break
        elif line.conditional == "endif":
            depth -= 1
        if not depth:
            end = count
    return end


def _parse(text: str) -> Statement:
    line = text.replace("\\\n", " ")
    if conditional := _CONDITIONAL.match(line):
        return Statement(text, conditional=conditional[1], recipe=line[conditional.end() :])
    if assignment := _ASSIGNMENT.match(line):
        return Statement(text, variable=assignment[1], value=assignment[3].strip(), appends=assignment[2] == "+")
    if rule := _RULE.match(line):
        return Statement(text, targets=tuple(rule[1].split()), prerequisites=rule[2], recipe=rule[3])
    return Statement(text)
