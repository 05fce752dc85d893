"""The tests in a JUnit XML report. A report is a guest's data."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from junitparser import TestCase

Status = Literal["passed", "failed", "skipped", "unloaded"]
"""`unloaded` stands for a whole file that could not be imported, whose tests are unknown."""

_SCRIPT = re.compile(r"\S+\.[cm]?[jt]sx?")


class Case(NamedTuple):
    name: str
    status: Status


class UnreadableReport(Exception):
    pass


def cases_in(report: bytes) -> list[Case]:
    # Late, since most runs read no report.
    from defusedxml import ElementTree
    from junitparser import TestCase

    try:
        root = ElementTree.fromstring(report)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UnreadableReport(f"it is not plain XML ({type(error).__name__})") from None
    if root.tag not in ("testsuites", "testsuite"):
        raise UnreadableReport("it is not a JUnit report")
    # Node puts tests directly under the root, and nests them, so no level can be counted on.
    elements = (element for element in root.iter("testcase") if element.get("status") != "disabled")  # as ctest does
    return list(_without_second_errors(map(TestCase.fromelem, elements)))


def _without_second_errors(cases: "Iterable[TestCase]") -> Iterator[Case]:
    """pytest lists a failed test again if its teardown fails too."""
    previous = None
    for case in cases:
        name = _name_of(case)
        if not (name == previous and case.is_error):
            yield Case(name, _status_of(case))
        previous = name


def _name_of(case: "TestCase") -> str:
    name = case.name or ""
    group = (case.classname or "").strip()
    # Node calls every group "test", and ctest and Jest repeat the name.
    return name.strip() if group in ("", "test", name.strip()) else f"{group}::{name}"


def _status_of(case: "TestCase") -> Status:
    if case.is_skipped:
        return "skipped"
    if not (case.is_failure or case.is_error):
        return "passed"
    is_file = _SCRIPT.fullmatch(_name_of(case)) or any(end.message == "collection failure" for end in case.result)
    return "unloaded" if is_file else "failed"
