"""A team's policy file: YAML under a `sandbox:` key, translated into settings."""

import difflib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from runner.config.files import read_text
from runner.config.invalid import InvalidValue
from runner.config.policy_format import Policy, keys_by_section
from runner.errors import UsageError
from runner.text import one_line

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


def read_policy(path: Path) -> dict[str, Any]:
    """The settings that the file gives, validated."""
    if not path.exists():
        raise UsageError("bad_policy", f"the policy {path} does not exist", "check the path")
    try:
        return _validated(_parsed(read_text(path)), path.parent).settings()
    except InvalidValue as invalid:
        raise UsageError("bad_policy", f"{path}: {invalid.cause}", invalid.fix) from None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """YAML lets the last of two equal keys win, which would drop a limit without a word."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _parsed(text: str) -> object:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        fix = 'correct that line; indent with spaces, and put a value such as "*.example.com" in quotes'
        raise InvalidValue(f"{line}{error.problem}", fix) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidValue(f"it is not valid YAML: {one_line(str(error))}", "correct it") from None


def _validated(document: object, folder: Path) -> Policy:
    try:
        policy = Policy.model_validate(document, context=folder)
    except ValidationError as error:
        raise _explained(error.errors()[0]) from None
    if not policy.sandbox.model_dump(exclude_unset=True, exclude_none=True):
        raise InvalidValue("it sets nothing", "put keys such as provider or resource_limits under `sandbox:`")
    return policy


def _explained(detail: "ErrorDetails") -> InvalidValue:
    if detail["type"] in ("extra_forbidden", "invalid_key"):
        *section, key = map(str, detail["loc"])
        place = one_line(".".join([*section, key]))
        return InvalidValue(f"{place} is not a known key", _fix_for_unknown(key, ".".join(section)))
    place = ".".join(part for part in detail["loc"] if isinstance(part, str))
    if detail["type"] == "model_type":
        return InvalidValue(f"{place or 'the top level'} is not a table of keys", _known_keys(place))
    invalid = InvalidValue.of(detail, "correct it")
    return InvalidValue(f"{place}: {invalid.cause}", invalid.fix)


def _known_keys(section: str) -> str:
    return f"the keys there are: {', '.join(keys_by_section()[section])}"


def _fix_for_unknown(key: str, section: str) -> str:
    sections = keys_by_section()
    if right_section := next((name for name, keys in sections.items() if key in keys and name), None):
        return f"move it under {right_section}"
    if close := difflib.get_close_matches(key.lower(), sections[section], n=1):
        return f"rename it to {close[0]}"
    return f"remove it; {_known_keys(section)}"
