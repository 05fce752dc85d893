"""Manifests that are programs. The base's statements stand, and take in only the result's sources and libraries."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from runner.proof.files import Files, joined
from runner.proof.makefile import Makefile, Statement

_SOURCE_ENDINGS = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".s", ".S", ".go", ".rs", ".java")
_BUILD_FLAG = re.compile(r"-[lLI](?:[\w./+=-]|\$\(\w+\))+|-std=[\w+]+|-pthread|-D_[A-Z_]+_SOURCE(=\w+)?")
_FLAG_VARIABLES = frozenset({"CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS"})
_WORD = re.compile(r"(?:\$\(\w+\)|[^\s()\\])+|[()]|(?<!\\)\n(?=\t)")
_MAKES_OWN = re.compile(r"\.?SHELL(FLAGS)?|\w*MAKE\w*|MFLAGS|V?PATH|HOME|\.\w+")
_RUNS_WHEN_READ = re.compile(r"\$[({](shell|eval|file)\b|!=|^(export|override)\b")
_READS_VARIABLE = re.compile(r"(?:\$[({]|\bifn?def +)([\w.-]+)")
_CMAKE_COMMAND = re.compile(r'(?m)^[ \t]*(\w+)[ \t]*\(((?:"(?:\\.|[^"\\])*"|\\.|#.*|\([^()]*\)|[^()"#])*+)\)?')
_CMAKE_LISTS_SOURCES = {"add_library", "add_executable", "target_sources"}
_CMAKE_DESCRIBES_CODE = _CMAKE_LISTS_SOURCES | {
    *("add_subdirectory", "find_package", "find_library", "include_directories"),
    *("target_link_libraries", "target_include_directories", "target_compile_features"),
    *("install", "project", "cmake_minimum_required"),
}
# Any other definition could turn a test off, as NDEBUG does.
_CMAKE_FEATURE_MACROS = re.compile(r"PRIVATE|PUBLIC|INTERFACE|(-D)?_[A-Z_]+_SOURCE(=\w+)?")
_RUST_TESTS = re.compile(
    r"(?ms)^#\[cfg\(test\)\]\s*(?:(?:#\[|//)[^\n]*\n\s*){0,9}(?:pub\S* )?mod \w+ \{.*?(?:^\}\n?|\Z)"
)


@dataclass(frozen=True)
class Sources:
    """What a build file's words mean, from its folder."""

    folder: str
    base: Files
    result: Files
    is_kept: Callable[[str], bool]

    def may_come(self, word: str) -> bool:
        paths = self._paths(word)
        return bool(_BUILD_FLAG.fullmatch(word)) or any(path in self.result and self.is_kept(path) for path in paths)

    def may_go(self, word: str) -> bool:
        paths = self._paths(word)
        return any(path in self.base and path not in self.result and self.is_kept(path) for path in paths)

    def is_taken_out(self, word: str) -> bool:
        """A new test, say."""
        return any(path not in self.base and not self.is_kept(path) for path in self._paths(word))

    def _paths(self, word: str) -> list[str]:
        name = re.sub(r"^\$[({]\w+[)}]/", "", word.strip('"'))
        names = [name.removesuffix(".o") + ending for ending in _SOURCE_ENDINGS] if name.endswith(".o") else [name]
        folders = (self.folder or ".", joined(self.folder, "src"), ".")
        return [joined(folder, name) for name in names if name.endswith(_SOURCE_ENDINGS) for folder in folders]


class _Key(NamedTuple):
    """What pairs a statement of the base with one of the result."""

    name: str
    occurrence: int


def merge_makefile(base: str, result: str, goals: Collection[str], sources: Sources) -> str:
    """The default goal is the empty one."""
    before = Makefile(base)
    after = Makefile(result)
    wanted = {*goals, *(before.default_goal if "" in goals else ())}
    reached = before.rules_for(wanted)
    wanted |= before.prerequisites_of(reached)
    used = _variables_used(before, reached)

    new_flags = _new_flags(before, after)

    def steers(statement: Statement) -> bool:
        if _RUNS_WHEN_READ.search(statement.text):
            return True
        if statement.variable:
            return statement.variable in used or bool(_MAKES_OWN.fullmatch(statement.variable))
        if statement.targets:
            is_special = statement.targets[0].startswith(".") and statement.targets != (".PHONY",)
            return is_special or bool(before.made_by(statement, wanted))
        return bool(statement.text.partition("#")[0].strip())

    def steering_in(statements: list[Statement]) -> dict[_Key, str]:
        steering = (it for it in statements if steers(it) and it not in new_flags)
        return _numbered((it.variable or " ".join(it.targets) or it.text, it.text) for it in steering)

    ours = steering_in(before.statements)
    theirs = steering_in(after.statements)
    # Its place at the top makes a rule the default goal, so the result's own rules go last.
    free = [statement for statement in after.statements if not (steers(statement) or statement in new_flags)]
    flags = [statement.text for statement in new_flags]
    variables = [statement.text for statement in free if statement.variable]
    rules = [statement.text for statement in free if statement.targets]
    merged = [_with_sources(text, theirs.get(key, text), sources) for key, text in ours.items()]
    keeps_default_goal = "" not in goals or after.default_goal == before.default_goal
    is_same = keeps_default_goal and _as_words(merged) == _as_words(theirs.values())
    return result if is_same else "".join([*variables, *merged, *flags, *rules])


def merge_cmake(base: str, result: str, sources: Sources) -> str:
    ours = _cmake_commands(base)
    theirs = _cmake_commands(result)
    # Each of the base's commands, with the new ones that follow it.
    groups = {key: [_with_sources(text, theirs.get(key, text), sources)] for key, text in ours.items()}
    first: list[str] = []
    group = first
    left_out: set[str] = set()
    new_conditions = _new_conditions(ours, theirs)
    for key, text in theirs.items():
        command, _, target = key.name.partition(" ")
        words = re.findall(r"[^\s()]+", text)[1:]
        names_what_is_gone = not left_out.isdisjoint(words) or any(map(sources.is_taken_out, words))
        asks_for_features = command == "target_compile_definitions" and all(
            map(_CMAKE_FEATURE_MACROS.fullmatch, words[1:])
        )
        describes_code = (command in _CMAKE_DESCRIBES_CODE or asks_for_features) and not names_what_is_gone
        if key in groups:
            group = groups[key]
            if describes_code and command not in _CMAKE_LISTS_SOURCES:
                group[0] = text
        elif describes_code or key in new_conditions:
            group.append(text)
        elif command in _CMAKE_LISTS_SOURCES:
            left_out.add(target)
    merged = [text for group in (first, *groups.values()) for text in group]
    return result if _as_words(merged) == _as_words(theirs.values()) else "".join(f"{text}\n" for text in merged)


def merge_rust(base: str, result: str) -> str:
    """Rust keeps unit tests in the file that they test."""
    before = _RUST_TESTS.findall(base)
    return result if before == _RUST_TESTS.findall(result) else "\n".join([_RUST_TESTS.sub("", result), *before])


def _outside_conditionals(makefile: Makefile) -> Iterator[Statement]:
    depth = 0
    for statement in makefile.statements:
        depth += statement.conditional.startswith("if") - (statement.conditional == "endif")
        if not depth:
            yield statement


def _new_flags(before: Makefile, after: Makefile) -> dict[Statement, None]:
    """New assignments that only add a library or the like, in their order."""
    old = set(before.statements)
    defined = {statement.variable for statement in old}
    return dict.fromkeys(
        statement
        for statement in _outside_conditionals(after)
        if statement.variable in _FLAG_VARIABLES
        and statement not in old
        and (statement.appends or statement.variable not in defined)
        and not _RUNS_WHEN_READ.search(statement.text)
        and all(map(_BUILD_FLAG.fullmatch, statement.value.split()))
    )


def _variables_used(makefile: Makefile, rules: Sequence[Statement]) -> set[str]:
    """With those that make's built-in rules and the file's conditions read."""
    used = {"CC", "CXX", *_FLAG_VARIABLES}
    others = [statement for statement in makefile.statements if not (statement.variable or statement.targets)]
    texts = [statement.text for statement in (*rules, *others)]
    while names := {name for text in texts for name in _READS_VARIABLE.findall(text)} - used:
        used |= names
        texts = [statement.text for statement in makefile.statements if statement.variable in names]
    return used


def _cmake_commands(text: str) -> dict[_Key, str]:
    named = []
    conditions = []
    for found in _CMAKE_COMMAND.finditer(text):
        command = found[1].lower()
        subject = next((word for word in found[2].split() if word != "NAME"), "")
        if command == "if":
            conditions.append(subject)
        elif command in ("else", "endif") and conditions:  # so that a new block's do not pair with the base's
            subject = conditions.pop() if command == "endif" else conditions[-1]
        named.append((f"{command} {subject}", found[0]))
    return _numbered(named)


def _new_conditions(ours: Collection[_Key], theirs: Iterable[_Key]) -> set[_Key]:
    """The `if`, `else` and `endif` of each block that holds none of the base's commands."""
    found: set[_Key] = set()
    open_blocks: list[list[_Key]] = []
    for key in theirs:
        command = key.name.partition(" ")[0]
        if key in ours:
            open_blocks.clear()
        elif command == "if":
            open_blocks.append([key])
        elif command in ("elseif", "else") and open_blocks:
            open_blocks[-1].append(key)
        elif command == "endif" and open_blocks:
            found.update([*open_blocks.pop(), key])
    return found


def _numbered(statements: Iterable[tuple[str, str]]) -> dict[_Key, str]:
    seen: Counter[str] = Counter()
    numbered = {}
    for name, text in statements:
        seen[name] += 1
        numbered[_Key(name, seen[name])] = text
    return numbered


def _as_words(statements: Iterable[str]) -> list[list[str]]:
    return [_WORD.findall(text) for text in statements]


def _with_sources(text: str, other: str, sources: Sources) -> str:
    """``text``, less the sources that are gone and with those that are new. Its layout stays."""
    if text == other:
        return text
    old = _WORD.findall(text)
    new = _WORD.findall(other)
    edited = list(old)
    for edit, start, end, new_start, new_end in SequenceMatcher(a=old, b=new).get_opcodes():
        if edit == "equal":
            continue
        edited[start:end] = ["" if sources.may_go(word) else word for word in old[start:end]]
        # A word that replaces one that stays is left out, or the command would get both. Each follows an old word.
        if end and not any(edited[start:end]):
            edited[end - 1] += "".join(f" {word}" for word in new[new_start:new_end] if sources.may_come(word))
    words = iter(edited)
    return _WORD.sub(lambda _: next(words), text)
