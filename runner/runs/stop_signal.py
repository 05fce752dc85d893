"""What ends a batch early. Its runs share one."""

from dataclasses import dataclass, field

from runner.errors import RunnerError
from runner.process import Cancellation


@dataclass
class StopSignal:
    cancellation: Cancellation = field(default_factory=Cancellation)
    """Stops the runs that have started, too."""
    hold: RunnerError | None = None
    """Why no more tasks start. Those that have started go on."""

    @property
    def is_set(self) -> bool:
        return bool(self.hold or self.cancellation.signal_number)

    def hold_for(self, cause: RunnerError | None) -> None:
        """The first cause stays."""
        self.hold = self.hold or cause
