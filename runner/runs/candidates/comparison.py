"""How a group stands, from its members' records."""

from runner.errors import RunnerError, UsageError
from runner.models import Group, Model, RunRecord
from runner.outcomes import State
from runner.runs.candidates.ranking import Place, rank
from runner.store.home import Home
from runner.store.records import load_record


class Comparison(Model):
    """The candidates of one task, side by side."""

    id: str
    """The group's."""
    winner: str | None
    """Null until all have ended."""
    places: list[Place]
    """Of those that have ended, the best first."""
    unfinished: list[RunRecord]
    """Those that are at work, then those that were interrupted."""
    absent: list[str]
    """Those with no record to read: cleaned away, damaged, or killed before they began."""

    @property
    def leading(self) -> RunRecord:
        """The winner. Until there is one, a candidate that has not ended, which no command takes for a result."""
        return self.unfinished[0] if self.unfinished else self.places[0].record

    @property
    def record(self) -> RunRecord:
        """The winner's. Until there is one it has the group's id, so that whoever keeps that id gets the winner."""
        if self.winner:
            return self.leading
        is_running = self.leading.state is State.RUNNING
        commands = [f"runner {'wait' if is_running else 'recover'} {self.id}", f"runner compare {self.id}"]
        return self.leading.model_copy(update={"id": self.id, "next": commands})

    @property
    def record_with_warnings(self) -> RunRecord:
        """`record`, for whoever waited for the group: it also tells of the losers that need a decision."""
        record = self.record
        warnings = [f"candidate {other.id} ended as {other.outcome}, and needs you" for other in self.unsettled]
        commands = [f"runner diagnose {other.id}" for other in self.unsettled]
        return record.model_copy(update={"warnings": record.warnings + warnings, "next": commands + record.next})

    @property
    def unsettled(self) -> list[RunRecord]:
        """The others that have ended but are not closed, which the leading one's record would hide."""
        others = [place.record for place in self.places if place.id != self.winner]
        return [record for record in others if record.state is not State.FINISHED]


def compare(home: Home, group: Group) -> Comparison:
    records = []
    absent = []
    for run_id in group.members:
        try:
            records.append(load_record(home.run(run_id)))
        except RunnerError as error:
            if error.code == "newer_format":
                raise
            absent.append(run_id)
    if not records:
        raise UsageError("no_such_run", f"no candidate of {group.id} is left", "runner ls --all")
    unfinished = [record for record in records if not record.outcome]
    places = rank(record for record in records if record.outcome)
    return Comparison(
        id=group.id,
        winner=None if unfinished else places[0].id,
        places=places,
        unfinished=sorted(unfinished, key=lambda record: record.state is not State.RUNNING),
        absent=absent,
    )
