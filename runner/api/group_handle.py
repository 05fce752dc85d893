"""`GroupHandle`: the handle of several candidates, which stands for their winner."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from runner.api.handle import RunHandle, seconds_in
from runner.models import Group, RunRecord
from runner.progress import Event
from runner.runs.candidates.comparison import Comparison, compare

if TYPE_CHECKING:
    from runner.api.runner import Runner


class GroupHandle(RunHandle):
    """It looks the winner up anew for each call, so one that was made before the end stays right."""

    def __init__(self, runner: "Runner", group: Group) -> None:
        self._runner = runner
        self._group = group

    @property
    def id(self) -> str:
        return self._group.id

    @property
    def record(self) -> RunRecord:
        return self.compare().record

    def compare(self) -> Comparison:
        return compare(self._runner.home, self._group)

    def wait(self, timeout: float | str | None = None, *, recover: bool = True) -> RunRecord:
        from runner.runs.candidates import control

        control.wait(self._runner.home, self._group, seconds_in(timeout), may_recover=recover)
        return self.compare().record_with_warnings

    def events(self) -> Iterator[Event]:
        from runner.runs.candidates import control

        return control.follow(self._runner.home, self._group)

    def stop(self, timeout: float | str | None = None, *, recover: bool = True) -> RunRecord:
        from runner.runs.candidates import control

        control.stop(self._runner.home, self._group, seconds_in(timeout), may_recover=recover)
        return self.compare().record_with_warnings

    def _record_to_show(self) -> RunRecord:
        return self.compare().leading
