"""The checks on the base, run while the agent works."""

from runner.pipeline.aside import Aside
from runner.pipeline.background import Background
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases import verify
from runner.pipeline.phases.proof import stored_baselines
from runner.pipeline.phases.workspace import Checkout
from runner.process import TICK_S
from runner.proof.files import Files
from runner.proof.steering import Steering
from runner.proof.trial import Trial


class Baseline:
    """One serves all of a run's attempts. Recovery makes it again."""

    def __init__(self, context: Context, sandboxes: Sandboxes) -> None:
        self.was_reused = False
        self.background = Background(Exception)  # `wait` tries again, where a failure has an owner
        self._context = context
        self._sandboxes = sandboxes
        self._trial: Trial | None = None
        self._steering: Steering | None = None
        self._aside: Aside | None = None

    def begin(self, checkout: Checkout) -> None:
        """Not where the checks may reach a host, since they and the agent could then disturb each other there."""
        settings = self._context.settings
        if self._aside or settings.allow_host or not (settings.verify and settings.proof):
            return
        aside = self._aside = Aside(self._context)

        def find_ahead() -> None:
            self._trial = self._find(aside, checkout, may_reuse=True)
            self.steering(checkout).look_ahead()

        self.background.begin(find_ahead, self._sandboxes.spares.delay)

    def wait(self, checkout: Checkout, *, may_reuse: bool = True) -> Trial:
        """Raises `Halt` only if the run is cancelled."""
        context = self._context
        if self._trial is None:
            context.enter("baseline")
        while not self.background.wait(TICK_S):
            pass
        if self._trial is None:
            self._trial = self._find(Aside(context), checkout, may_reuse=may_reuse)
        return self._trial

    def end(self) -> None:
        """Before the run is closed, so that no other thread writes to it."""
        if self._aside:
            self._aside.abandoned.set()
            self.background.wait()

    def steering(self, checkout: Checkout) -> Steering:
        context = self._context
        if not self._steering:
            base = Files(context.workspace.staging, checkout.base)
            self._steering = Steering(base, context.settings.verify, context.plan.verify_folder)
        return self._steering

    def _find(self, aside: Aside, checkout: Checkout, *, may_reuse: bool) -> Trial:
        with stored_baselines.place_of_group(aside) as shared:
            if shared and (stored := stored_baselines.load(shared)):
                return self._reuse(aside, stored)
            trial = self._find_alone(aside, checkout, may_reuse=may_reuse)
            if shared:  # whatever it shows, so that all candidates are measured against the same
                stored_baselines.write(aside, shared, trial)
            return trial

    def _find_alone(self, aside: Aside, checkout: Checkout, *, may_reuse: bool) -> Trial:
        place = stored_baselines.place_for(aside, checkout, self.steering(checkout).reach)
        if place and may_reuse and (stored := stored_baselines.load(place)):
            return self._reuse(aside, stored)
        subject = verify.Subject(checkout.base, aside.settings.verify, "base-setup", "base-check", gives_verdict=False)
        trial = verify.check_aside(aside, self._sandboxes, checkout, subject)
        if place:
            stored_baselines.save(aside, place, trial)
        self._report_unstartable(trial)
        return trial

    def _reuse(self, aside: Aside, stored: Trial) -> Trial:
        for check in stored.checks:
            aside.log(check.record.log).write_text(f"{check.output}\n", encoding="utf-8")
        self.was_reused = True
        self._report_unstartable(stored)
        return stored

    def _report_unstartable(self, trial: Trial) -> None:
        context = self._context
        if context.plan.source.kind == "scratch":  # nothing can start in an empty folder
            return
        for check in (check for check in trial.checks if check.cannot_start):
            command = context.quote(check.record.command, 80)
            context.warn(f"`{command}` cannot start on the base: {context.quote(check.complaint)}")
            context.publish_record()
