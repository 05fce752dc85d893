"""A run that this process owns. Phases return what they found, and here it enters the record and the state."""

import contextlib
from collections.abc import Iterator

from runner.errors import describe
from runner.models import Attempt, Proof, RunRecord, Usage, now
from runner.outcomes import Halt, Outcome, State
from runner.pipeline.baseline import Baseline
from runner.pipeline.context import Context
from runner.pipeline.guests.network import Network
from runner.pipeline.guests.sandboxes import Sandboxes
from runner.pipeline.phases import verdict
from runner.pipeline.phases.agent import TurnResult
from runner.pipeline.phases.handoff import SavedWork
from runner.pipeline.phases.save import BuiltResult
from runner.pipeline.phases.workspace import Checkout
from runner.pipeline.state import Cause, RunState
from runner.preflight.plan import Plan
from runner.process import Cancellation
from runner.progress import Listener
from runner.store.home import RunPaths
from runner.store.journal import Journal
from runner.text import one_line


class CurrentRun:
    def __init__(
        self,
        paths: RunPaths,
        plan: Plan,
        record: RunRecord,
        state: RunState,
        journal: Journal,
        listener: Listener | None,
        cancellation: Cancellation,
    ) -> None:
        self.record = record
        self.state = state
        self.context = Context(paths, plan, record, state, journal, listener, cancellation)
        self.is_recovering = False
        self._journal = journal
        network = Network(self.context, record.network)
        self.sandboxes = Sandboxes(self.context, network, state.sandboxes, record.sandboxes)
        self.baseline = Baseline(self.context, self.sandboxes)

    @property
    def checkout(self) -> Checkout:
        record = self.record
        state = self.state
        assert record.base_commit and record.start_commit
        return Checkout(
            base=record.merge_base or record.base_commit,
            start=record.start_commit,
            branch=state.branch,
            submodules=state.submodules,
            base_is_snapshot=record.base_is_snapshot,
            absent=state.absent,
            path_in_guest=state.guest_workspace,
            overlays=state.overlays,
            after_setup=state.after_setup,
            hidden_tests=state.hidden_tests,
            conflicts=record.conflicts,
            conflict_messages=state.conflict_messages,
        )

    @checkout.setter
    def checkout(self, checkout: Checkout) -> None:
        self.record.merge_base = self.context.plan.merge_base
        self.record.base_commit = checkout.start if self.record.merge_base else checkout.base
        self.record.start_commit = checkout.start
        self.record.base_is_snapshot = checkout.base_is_snapshot
        self.state.branch = checkout.branch
        self.state.submodules = dict(checkout.submodules)
        self.state.absent = list(checkout.absent)
        self.state.guest_workspace = checkout.path_in_guest
        self.state.subfolder = self.context.plan.source.subfolder
        self.state.overlays = dict(checkout.overlays)
        self.state.after_setup = checkout.after_setup
        self.state.hidden_tests = checkout.hidden_tests
        self.record.conflicts = list(checkout.conflicts)
        self.state.conflict_messages = list(checkout.conflict_messages)

    @property
    def saved_work(self) -> SavedWork:
        record = self.record
        assert record.result_commit
        previous = next((attempt.result_commit for attempt in reversed(record.attempts[:-1])), None)
        return SavedWork(record.result_commit, record.changed_files, record.flagged_files, previous)

    @property
    def seconds_left(self) -> float:
        """Of the agent's deadline, which all attempts share."""
        return self.context.settings.timeout - sum(attempt.duration_s or 0 for attempt in self.record.attempts)

    @property
    def needs_decision(self) -> bool:
        return verdict.needs_decision(self.record, self.state) is not None

    @property
    def is_closed(self) -> bool:
        return self._journal.steps[-1:] == ["closed"]

    def fail(self, halt: Halt | None) -> None:
        """The earliest cause wins."""
        attempt = self.state.attempt
        if halt and not attempt.cause:
            attempt.cause = Cause.of(halt)
        if halt and halt.advice:
            self.state.advice = halt.advice

    @contextlib.contextmanager
    def until_halted(self) -> Iterator[None]:
        """Whatever goes wrong inside becomes the run's cause, and saving and teardown still follow."""
        try:
            yield
        except Exception as error:
            failed = Halt(Outcome.RUNNER_FAILED, f"during {self.record.phase}: {describe(error)}")
            halt = error if isinstance(error, Halt) else failed
            if self.state.attempt.cause and self.state.attempt.saved:
                self.context.warn(f"no further attempt was made: {halt.reason}")
            self.fail(halt)

    def begin_turn(self) -> None:
        record = self.record
        if earlier := self.state.attempt.cause:
            record.attempts[-1].outcome = earlier.outcome
            record.attempts[-1].reason = earlier.reason
        attempt = self.state.attempts[-1]
        attempt.agent_started = attempt.login.used = True
        record.attempts.append(Attempt(number=len(record.attempts) + 1))
        # The record's own fields tell of the latest attempt.
        record.handoff = None
        record.checks = []
        record.proof = Proof()
        self.context.reserve.take()
        self.context.checkpoint("agent.starting")

    def take_merge_as_result(self) -> None:
        """A clean merge needs no agent. What the last one said of the work still describes it."""
        parent = self.context.plan.parent
        assert parent
        no_claims: dict[str, list[str]] = {"changed_files": [], "checks": [], "evidence": []}
        if parent.handoff:
            self.record.handoff = parent.handoff.model_copy(update={"summary": parent.summary, **no_claims})
        self.state.squash = True
        attempt = self.state.attempt
        attempt.agent_started = attempt.agent_ended = attempt.judged = True
        self.context.checkpoint("agent.ended")

    def end_turn(self, result: TurnResult) -> None:
        turn = result.turn
        attempt = self.record.attempts[-1]
        attempt.exit_code = result.exit_code
        attempt.duration_s = result.duration_s
        attempt.thread_id = turn.conversation_id and one_line(turn.conversation_id)
        attempt.commands = len(turn.commands)
        attempt.subagent_usage = turn.subagent_usage
        self.record.usage = Usage.total_of([self.record.usage, turn.subagent_usage])
        if turn.ending and (total := turn.ending.usage):
            parent = self.context.plan.parent
            is_resumed = parent and parent.conversation_id == attempt.thread_id
            own = total.since(parent.conversation_usage) if parent and is_resumed else total
            self.record.usage = Usage.total_of([own, *(each.subagent_usage for each in self.record.attempts)])
            self.record.thread_usage = total
        self.state.attempt.agent_ended = True
        self.context.checkpoint("agent.ended")

    def take_built(self, built: BuiltResult) -> None:
        description = built.description
        attempt = self.state.attempt
        self.record.changed_files = description.changed_files
        self.record.changed_lines = description.changed_lines
        self.record.setup_changed_files = description.setup_changed_files
        self.record.flagged_files = description.flagged_files
        self.record.bundled_refs = built.other_work.bundled_refs or self.record.bundled_refs
        self.state.keep_guest_git = built.other_work.keep_guest_git
        attempt.unsaved = description.unsaved
        attempt.edited_submodules = description.edited_submodules
        attempt.leak_in_other_work = built.other_work.leak
        attempt.built = built.commit
        self.context.checkpoint("result.built")

    def end_as(self, state: State, cause: Cause) -> None:
        record = self.record
        self.context.enter(None)
        record.state = state
        record.outcome = cause.outcome
        record.reason = cause.reason
        record.reason_code = cause.code
        record.exit_code = cause.outcome.exit_code(cause.signal)
        record.finished_at = now() if state is State.FINISHED else None
        if record.attempts:
            record.attempts[-1].outcome = cause.outcome
            record.attempts[-1].reason = cause.reason
        record.next = verdict.next_commands(record, self.state)
