"""Finding out which tests a check ran: asking its runner for a report, and reading what it wrote and printed."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from runner.guest_tree import Entry, GuestTree
from runner.models import CheckRecord
from runner.pipeline.context import Context
from runner.pipeline.guests.commands import Ran
from runner.pipeline.guests.sandboxes import GUEST_REPORTS, Guest
from runner.proof.files import Files, joined
from runner.proof.junit import Case, Status, UnreadableReport, cases_in
from runner.proof.suite import PYTEST_CONFIGS
from runner.proof.summaries import counts_in
from runner.proof.trial import SeenCheck
from runner.proof.walk import reach_of
from runner.store.logs import tail_of
from runner.text import one_line, some_of, storable
from runner.units import KIB, MIB, format_size
from runner.workspace.saving.risky_changes import covered_by

# With the newer family, a test that records a property gives a warning, which some projects treat as an error.
_ASK_PYTEST = f'export PYTEST_ADDOPTS="--junitxml={GUEST_REPORTS}/pytest.xml -o junit_family=xunit1 $PYTEST_ADDOPTS"; '
# Naming one reporter turns the default one off, so that is named too. An older Node has no JUnit reporter.
_ASK_NODE = (
    """usual=$(node -p 'require("node:test/reporters").junit.name && """
    """(parseInt(process.versions.node) < 23 ? "tap" : "spec")' 2>/dev/null) && """
    'export NODE_OPTIONS="--test-reporter=$usual --test-reporter-destination=stdout '
    f'--test-reporter=junit --test-reporter-destination={GUEST_REPORTS}/node.xml $NODE_OPTIONS"; '
)
_WRITTEN_UNASKED = {"mvn": "TEST-*.xml", "gradle": "TEST-*.xml"}
_DEPENDENCIES = ("node_modules", ".venv")
_REPORTS_LIMIT = 32 * MIB
_SEARCHED_OUTPUT = 4 * MIB
_KEPT_OUTPUT = 8 * KIB
_LONGEST_NAME = 300


class Reports:
    """For the checks of one guest. Only a file that a check has written counts, and never one that was committed."""

    def __init__(self, context: Context, guest: Guest, commit: str) -> None:
        self._context = context
        self._guest = guest
        self._files = Files(context.workspace.staging, commit)
        self._patterns = list(context.settings.test_report)
        self._known: set[tuple[str, int, int]] = set()

    def before(self, check: str) -> str:
        """Note what is there already. Return shell lines that ask for a report, where the check has none of its own."""
        if not self._context.settings.proof:
            return ""
        reach = reach_of(check, self._context.plan.verify_folder, self._files)
        unasked = (pattern for name, pattern in _WRITTEN_UNASKED.items() if reach.mentions(name))
        self._patterns = self._context.settings.test_report or list(unasked)
        self._known = {_stamp(entry) for _, entry in self._candidates()}
        configs = (
            self._files.text(joined(folder, name)) for folder in {*reach.folders, "."} for name in PYTEST_CONFIGS
        )
        own_options = " ".join([*reach.words, *self._guest.env.values(), *configs]) if reach.runs_code else ""
        asks_pytest = reach.runs_code and not re.search("junit-?xml", own_options)
        asks_node = "node:test" in reach.programs and "--test-reporter" not in own_options
        return (_ASK_PYTEST if asks_pytest else "") + (_ASK_NODE if asks_node else "")

    def after(self, ran: Ran) -> SeenCheck:
        context = self._context
        log = context.log(ran.record.log)
        seen = SeenCheck(record=CheckRecord(**dict(ran.record)), hit_limit=ran.hit_limit)
        seen.output = context.secrets.redact_text(tail_of(log, _KEPT_OUTPUT))
        seen.printed = counts_in(tail_of(log, _SEARCHED_OUTPUT))
        if context.settings.proof:
            seen.cases = self._read_new()
        return seen

    def _read_new(self) -> dict[str, Status] | None:
        new = [(tree, entry) for tree, entry in self._candidates() if _stamp(entry) not in self._known]
        if sum(entry.stat.st_size for _, entry in new) > _REPORTS_LIMIT:
            self._context.warn(f"the test reports are not read, since they pass {format_size(_REPORTS_LIMIT)}")
            return None
        by_place: dict[GuestTree, list[Case]] = {}
        for tree, entry in new:
            try:
                cases = cases_in(tree.read(entry.path, entry.stat.st_size) or b"")
            except UnreadableReport as error:
                self._context.warn(f"the test report {self._context.quote(entry.path)} is not read, since {error}")
            else:
                by_place.setdefault(tree, []).extend(cases)
        # A runner can write both the report that was asked for and one of the project's own.
        return self._by_name(max(by_place.values(), key=len)) if by_place else None

    def _by_name(self, cases: list[Case]) -> dict[str, Status]:
        named: dict[str, Status] = {}
        seen: Counter[str] = Counter()
        for name, status in cases:
            name = name.replace(f"{self._guest.workspace.target}/", "")
            if status == "passed" and self._is_file_that_ran_nothing(name):
                status = "skipped"
            name = storable(one_line(self._context.secrets.redact_text(name), _LONGEST_NAME))
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name} [{seen[name]}]"] = status
        return named

    def _is_file_that_ran_nothing(self, name: str) -> bool:
        """Node counts a file as one passed test if it exits with 0 before any of its own tests has run."""
        paths = (name, joined(self._context.plan.verify_folder, name)) if name.endswith(("js", "ts")) else ()
        return any("node:test" in self._files.text(path) for path in paths)

    def _candidates(self) -> Iterator[tuple[GuestTree, Entry]]:
        own = GuestTree(self._guest.reports)
        yield from ((own, entry) for entry in own.entries() if entry.is_file)
        if not self._patterns:
            return
        tree = GuestTree(self._guest.workspace.source)
        folder = self._context.plan.verify_folder

        def is_searched(inner: Entry) -> bool:
            """Dependencies are many, so among them only a folder that a pattern spells out."""
            parts = inner.path.split("/")
            start = next((depth for depth, name in enumerate(parts) if name in _DEPENDENCIES), None)
            return start is None or any(f"{'/'.join(parts[start:])}/" in pattern for pattern in self._patterns)

        files = [entry for entry in tree.walk(enter=is_searched) if entry.is_file]
        from_root = {entry.path: entry for entry in files}
        from_folder = {posixpath.relpath(entry.path, folder): entry for entry in files} if folder != "." else {}
        found = (paths[path] for paths in (from_root, from_folder) for path in covered_by(self._patterns, list(paths)))
        yield from ((tree, entry) for entry in {entry.path: entry for entry in found}.values())


def warn_of_missing_reports(context: Context, checks: list[SeenCheck]) -> None:
    patterns = context.settings.test_report
    if patterns and context.settings.proof and all(check.cases is None for check in checks):
        context.warn(f"the checks wrote no JUnit report in the workspace that matches {some_of(patterns)}")


def _stamp(entry: Entry) -> tuple[str, int, int]:
    return entry.path, entry.stat.st_ctime_ns, entry.stat.st_size
