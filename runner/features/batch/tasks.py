"""The batch file: TOML with `[[tasks]]`, or JSON Lines. All of it is checked before anything starts."""

import collections
import difflib
import hashlib
import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, ValidationError

from runner.config.settings import Settings, Text, Texts, flag_for
from runner.config.task import checked_task
from runner.errors import UsageError
from runner.files import decode_as_saved
from runner.models import Model
from runner.text import counted, one_line
from runner.units import MIB, format_size

_FILE_LIMIT = 64 * MIB
_MOST_PROBLEMS = 20
_EXAMPLE = 'write [[tasks]] and then task = "…" for each, or one {"task": "…"} to a line'


class Shared(Model):
    """None of these widens what a guest can reach, so a batch file needs no trust."""

    model_config = ConfigDict(extra="forbid", strict=True)

    base: Text | None = None
    verify: Texts | None = None
    model: Text | None = None


class Entry(Shared):
    task: Text
    name: Text | None = None


@dataclass(frozen=True)
class Task:
    entry: Entry
    location: str
    """Such as `entry 3` or `line 7`."""
    key: str
    """The same for as long as the entry is, wherever in the file it moves."""

    @property
    def title(self) -> str:
        return one_line(self.entry.name or self.entry.task, 60)


@dataclass(frozen=True)
class BatchFile:
    path: Path
    defaults: Shared
    tasks: list[Task]


def read_batch(path: Path) -> BatchFile:
    text = _text_of(path)
    reader = _Reader()
    # No TOML file starts with a brace.
    is_lines = text.lstrip().startswith("{") or path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    tasks = list(reader.tasks(reader.json_lines(text) if is_lines else reader.toml(text)))
    if problems := reader.problems:
        lines = [f"{path} has {counted(len(problems), 'problem')}:", *problems[:_MOST_PROBLEMS]]
        if len(problems) > _MOST_PROBLEMS:
            lines.append(f"and {len(problems) - _MOST_PROBLEMS} more")
        raise UsageError("bad_batch", "\n  ".join(lines), "correct the file; nothing was started")
    if not tasks:
        raise UsageError("bad_batch", f"{path} holds no task", _EXAMPLE)
    return BatchFile(path, reader.defaults, tasks)


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(_FILE_LIMIT + 1)
    except OSError as error:
        raise UsageError("bad_batch", f"cannot read {path}: {error.strerror}", "check the path") from None
    if len(data) > _FILE_LIMIT:
        raise UsageError("bad_batch", f"{path} is larger than {format_size(_FILE_LIMIT)}", "split it")
    return decode_as_saved(data, str(path))


_Table = TypeVar("_Table", bound=Shared)


class _Reader:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self.defaults = Shared()

    def toml(self, text: str) -> Iterator[tuple[str, object]]:
        try:
            table = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            self.problems.append(f"it is not valid TOML: {error}")
            return
        entries = table.pop("tasks", [])
        self.defaults = self._checked(Shared, "[defaults]", table.pop("defaults", {})) or self.defaults
        for key in table:
            fix = "move it under [defaults]" if key in Shared.model_fields else "only [defaults] and [[tasks]] can"
            self.problems.append(f"{one_line(key)} cannot stand at the top; {fix}")
        if isinstance(entries, list):
            yield from ((f"entry {number}", entry) for number, entry in enumerate(entries, 1))
        else:
            self.problems.append("tasks is not a list; write [[tasks]], with double brackets, above each task")

    def json_lines(self, text: str) -> Iterator[tuple[str, object]]:
        if text.lstrip().startswith(("[", "{\n")):
            self.problems.append("it is not JSON Lines; write one whole object to a line, as `jq -c '.[]'` does")
            return
        for number, line in enumerate(text.split("\n"), 1):
            try:
                if line.strip():
                    yield f"line {number}", json.loads(line, object_pairs_hook=_without_repeats)
            except json.JSONDecodeError as error:
                self.problems.append(f"line {number}: it is not JSON: {error.msg} (column {error.colno})")
            except (ValueError, RecursionError) as error:
                self.problems.append(f"line {number}: {error}")

    def tasks(self, tables: Iterator[tuple[str, object]]) -> Iterator[Task]:
        named: dict[str, str] = {}
        seen: collections.Counter[str] = collections.Counter()
        for location, table in tables:
            if not (entry := self._checked(Entry, location, table)):
                continue
            try:
                entry.task = checked_task(entry.task)
            except UsageError as error:
                self.problems.append(f"{location}: {error.message}; {error.fix}")
            if entry.name and named.setdefault(entry.name, location) != location:
                self.problems.append(f"{location}: {named[entry.name]} is named {one_line(entry.name)} too; rename one")
            digest = hashlib.sha256(json.dumps(entry.model_dump(), sort_keys=True).encode()).hexdigest()[:16]
            seen[digest] += 1
            yield Task(entry, location, f"{digest}-{seen[digest]}")

    def _checked(self, model: type[_Table], location: str, table: object) -> _Table | None:
        if not isinstance(table, dict):
            self.problems.append(f"{location}: it is not a table of keys and values")
            return None
        try:
            return model.model_validate(table)
        except ValidationError as error:
            self.problems += [f"{location}: {_explained(model, detail)}" for detail in error.errors()]
            return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in collections.Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{one_line(repeated[0])} is given twice; keep one")
    return dict(pairs)


def _explained(model: type[Shared], detail: Any) -> str:
    key = one_line(str(detail["loc"][0])) if detail["loc"] else "a key"
    if detail["type"] == "missing":
        return f"it has no {key}; say what to do"
    if detail["type"] == "extra_forbidden":
        if key.replace("-", "_") in Settings.model_fields:
            return f"{key} is not for a batch file; type {flag_for(key.replace('-', '_'))}, or set it in runner.toml"
        close = difflib.get_close_matches(key.lower(), list(model.model_fields), n=1)
        fix = f"rename it to {close[0]}" if close else f"the keys are {', '.join(model.model_fields)}"
        return f"{key} is not a key; {fix}"
    if detail["type"] == "value_error":
        return f"{key}: {detail['msg'].removeprefix('Value error, ')}"
    wanted = "text or a list of texts" if key == "verify" else "text"
    return f"{key} must be {wanted}, not {one_line(repr(detail['input']), 60)}"
