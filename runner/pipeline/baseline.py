"""When the checks run on the base: beside the agent if they can, and otherwise when the proof asks."""

import threading
from typing import TYPE_CHECKING

from runner.pipeline.aside import Aside
from runner.pipeline.background import Background
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases.workspace import Checkout
from runner.process import TICK_S

if TYPE_CHECKING:
    from runner.pipeline.phases.proof.base import Base
    from runner.proof.trial import Trial


class Baseline:
    """One serves all of a run's attempts. Recovery makes it again."""

    def __init__(self, context: Context, sandboxes: Sandboxes) -> None:
        self.background = Background(Exception)  # `wait` tries again, where a failure has an owner
        self._context = context
        self._sandboxes = sandboxes
        self._trial: Trial | None = None
        self._aside: Aside | None = None
        self._base: Base | None = None
        self._making_base = threading.Lock()

    @property
    def base(self) -> "Base":
        from runner.pipeline.phases.proof.base import Base  # late, as `checking` is

        with self._making_base:
            self._base = self._base or Base(self._context, self._sandboxes)
        return self._base

    def begin(self, checkout: Checkout) -> None:
        """Not where the checks may reach a host, since they and the agent could then disturb each other there."""
        settings = self._context.settings
        if self._aside or settings.allow_host or not (settings.verify and settings.proof):
            return
        aside = self._aside = Aside(self._context)

        def find_ahead() -> None:
            self._trial = self.base.trial(aside, checkout, may_reuse=True)
            self.base.steering(checkout).look_ahead()

        self.background.begin(find_ahead, self._sandboxes.spares.delay)

    def wait(self, checkout: Checkout, *, may_reuse: bool = True) -> "Trial":
        """Raises `Halt` only if the run is cancelled."""
        context = self._context
        if self._trial is None:
            context.enter("baseline")
        while not self.background.wait(TICK_S):
            pass
        if self._trial is None:
            self._trial = self.base.trial(Aside(context), checkout, may_reuse=may_reuse)
        return self._trial

    def end(self) -> None:
        """Before the run is closed, so that no other thread writes to it."""
        if self._aside:
            self._aside.abandoned.set()
            self.background.wait()
