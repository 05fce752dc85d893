"""What the proof knows of the base: what steers its checks, and how they do on it."""

from runner.pipeline.aside import Aside
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases import verify
from runner.pipeline.phases.proof import stored_baselines
from runner.pipeline.phases.workspace import Checkout
from runner.proof.files import Files
from runner.proof.steering import Steering
from runner.proof.trial import Trial


class Base:
    def __init__(self, context: Context, sandboxes: Sandboxes) -> None:
        self.was_reused = False
        self._context = context
        self._sandboxes = sandboxes
        self._steering: Steering | None = None

    def steering(self, checkout: Checkout) -> Steering:
        context = self._context
        if not self._steering:
            base = Files(context.workspace.staging, checkout.base)
            self._steering = Steering(base, context.settings.verify, context.plan.verify_folder)
        return self._steering

    def trial(self, aside: Aside, checkout: Checkout, *, may_reuse: bool) -> Trial:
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
