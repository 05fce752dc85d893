"""Phase: Codex, under the guest's deadline, the idle deadline and the host's."""

import contextlib
import json
import signal
import threading
import time
from functools import partial
from importlib import import_module
from typing import Any

from runner.agents.codex import conversation
from runner.agents.codex.command import exec_arguments
from runner.agents.codex.events import EventLog, Turn, item_of, shell_command
from runner.agents.handoff import schema_for
from runner.credentials.routes import model_access
from runner.files import write_atomically
from runner.models import Attempt
from runner.outcomes import Outcome
from runner.pipeline.context import Run
from runner.pipeline.phases import login, repair
from runner.pipeline.phases.sandbox import GUEST_CODEX, GUEST_INPUT, Guest
from runner.pipeline.prompt import write_prompt
from runner.sandbox.protocol import Command, Result
from runner.store.logs import CappedLog, tail_of
from runner.text import one_line
from runner.units import format_duration
from runner.workspace.checkout import is_large
from runner.workspace.guest_view import GUEST_GIT
from runner.workspace.spare_checkout import SpareCheckout

EVENTS_LOG = "events.jsonl"
STDERR_LOG = "codex.log"
# How long Codex has to exit once its turn has closed.
_EXIT_GRACE_S = 3


def codex_program(run: Run) -> str:
    assert run.plan.codex
    return f"{GUEST_CODEX}/{run.plan.codex.entry}"


def codex_search_path(run: Run) -> list[str]:
    # Codex prefers a bubblewrap on PATH to its own, and only its own starts inside a sandbox that root made.
    return [f"{GUEST_CODEX}/codex-resources"] if run.settings.posture == "workspace-write" else []


class _Watch:
    """Follows the events, and says when there is no more reason to wait."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._last_output = self._next_look = time.monotonic()
        self._closed_at: float | None = None
        self.login = login.LoginWatch(run)
        self.turn = Turn()
        self.went_idle = False

    def on_output(self, log: EventLog, chunk: bytes) -> None:
        self._last_output = time.monotonic()
        log.write(chunk)

    def on_event(self, event: dict[str, Any]) -> None:
        self.turn.absorb(event)
        if self.turn.closed and not self._closed_at:
            # Recovery takes a closed turn in the log for finished work, so that work reaches the disk first.
            self._run.sync_files()
        self._closed_at = (self._closed_at or time.monotonic()) if self.turn.closed else None
        if event.get("type") == "item.started" and item_of(event).get("type") == "command_execution":
            self.login.look()
            self._run.tell("command", shell_command(item_of(event)))

    def should_stop(self) -> bool:
        moment = time.monotonic()
        if moment >= self._next_look:
            self.login.look()
            self._next_look = moment + 0.04
        if self._closed_at:
            return moment > self._closed_at + _EXIT_GRACE_S
        self.went_idle = moment > self._last_output + self._run.settings.idle_timeout
        return self.went_idle or self._run.cancelled()


def work(run: Run, guest: Guest) -> None:
    run.enter("agent")
    settings, watch = run.settings, _Watch(run)
    folder, thread_id = guest.folder(run.plan.source.subfolder), conversation.hand_in(run)
    feedback = repair.feedback(run) if run.record.attempts else None
    prompt = write_prompt(run, folder, feedback, resumed=bool(thread_id)).encode()
    (guest.input_folder / "handoff.schema.json").write_text(json.dumps(schema_for(run.id)))
    schema = f"{GUEST_INPUT}/handoff.schema.json"
    writable = [guest.spec.workspace.target, *([] if run.workspace.in_place else [GUEST_GIT])]
    with contextlib.ExitStack() as stack:
        access = stack.enter_context(model_access(run))
        arguments = exec_arguments(
            settings, access.provider, folder=folder, writable=writable, schema=schema, thread_id=thread_id
        )
        _begin_attempt(run, prompt)
        _get_ahead(run)
        stderr = stack.enter_context(CappedLog(run.log(run.log_name(STDERR_LOG))))
        log = EventLog(stack.enter_context(run.log(run.log_name(EVENTS_LOG)).open("wb", buffering=0)), watch.on_event)
        result = guest.sandbox.run(
            Command(
                [codex_program(run), *arguments],
                timeout=run.agent_time_left,
                stdout=partial(watch.on_output, log),
                stderr=stderr.write,
                cwd=folder,
                env=guest.env | access.env,
                first_on_path=codex_search_path(run),
                stdin=prompt,
                gateway=access.gateway,
                should_stop=watch.should_stop,
                calls_model=True,
            )
        )
        log.flush()
    guest.record_what_held()
    watch.login.look()
    attempt = run.record.attempts[-1]
    attempt.exit_code, attempt.duration_s = result.exit_code, round(result.duration_s, 3)
    if stderr.cut:
        run.warn(f"{STDERR_LOG} is truncated: it keeps the start and the end of the output")
    if result.limit_hit:
        run.warn(f"the guest ran into the {result.limit_hit} limit")
    with run.until_halted():
        _judge_process(run, watch, result)
    _take_in(run, watch.turn)


def _begin_attempt(run: Run, prompt: bytes) -> None:
    if run.record.attempts:
        repair.reopen(run)
    run.ledger.agent_started = True
    if run.ledger.login:
        run.ledger.login.used = True
    run.record.attempts.append(Attempt(number=len(run.record.attempts) + 1))
    run.reserve.take()
    run.note("agent.starting")
    run.log(run.log_name("prompt.md")).write_bytes(prompt)


def _get_ahead(run: Run) -> None:
    """Do, while the agent works, what the phases after it would wait for."""
    threading.Thread(target=import_module, args=("jsonschema",)).start()
    if run.settings.verify and not run.spare and is_large(run.workspace.base_index):
        run.spare = SpareCheckout(run.workspace, run.start)


def read_ending(run: Run) -> None:
    """For a run whose owner did not see the end: the stored events tell whether the agent had finished."""
    if run.plan.kind != "task":
        if not run.ledger.work_ended:
            run.fail(Outcome.CANCELLED, "the runner was killed before it finished", signal.SIGKILL)
    elif not run.ledger.agent_read:
        turn = Turn.replay(run.log(run.log_name(EVENTS_LOG)))
        if not turn.closed:
            run.fail(Outcome.CANCELLED, "the runner was killed before the agent finished", signal.SIGKILL)
        if run.ledger.agent_started:
            _take_in(run, turn)


def stored_turn(run: Run) -> Turn:
    stored = json.loads((run.paths.private / "turn.json").read_bytes())
    return Turn(completed=True, last_message=stored["message"], commands=stored["commands"])


def _judge_process(run: Run, watch: _Watch, result: Result) -> None:
    turn, timeout = watch.turn, format_duration(run.settings.timeout)
    if turn.closed:
        if result.ending != "exited":
            run.warn("Codex finished its turn but did not exit, and was stopped")
        elif turn.completed and result.exit_code:
            run.fail(Outcome.AGENT_FAILED, f"Codex exited with {result.exit_code} after its turn")
    elif result.ending == "guest_deadline":
        run.fail(Outcome.TIMED_OUT, f"guest deadline: the agent was still at work after {timeout} (--timeout)")
    elif result.ending == "host_deadline":
        run.fail(Outcome.TIMED_OUT, f"host deadline: the guest outlived its own limit of {timeout} (--timeout)")
    elif watch.went_idle:
        idle = format_duration(run.settings.idle_timeout)
        run.fail(Outcome.TIMED_OUT, f"idle deadline: the agent was silent for {idle} (--idle-timeout)")
    elif result.limit_hit:
        run.fail(Outcome.AGENT_FAILED, f"Codex was killed at the {result.limit_hit} limit")
    else:
        run.halt_if_cancelled()
        said = turn.last_error or tail_of(run.log(run.log_name(STDERR_LOG))).rpartition("\n")[2] or "it said nothing"
        run.fail(
            Outcome.AGENT_FAILED, f"Codex exited with {result.exit_code} before its turn ended: {run.quote(said, 500)}"
        )


def _take_in(run: Run, turn: Turn) -> None:
    attempt = run.record.attempts[-1]
    attempt.thread_id, attempt.commands = turn.thread_id and one_line(turn.thread_id), len(turn.commands)
    conversation.keep(run, attempt.thread_id)
    if turn.completed:  # Codex counts over the whole thread
        earlier = run.plan.earlier
        resumed = earlier and earlier.thread_id == attempt.thread_id
        run.record.usage = turn.usage.since(earlier.thread_usage) if earlier and resumed else turn.usage
        run.record.thread_usage = turn.usage
    if turn.truncated:
        run.warn(f"{EVENTS_LOG} is truncated: Codex's output passed a size limit")
    if turn.failure is not None:
        outcome = Outcome.USAGE_LIMIT if turn.hit_usage_limit else Outcome.AGENT_FAILED
        run.fail(outcome, run.quote(turn.failure, 500))
        # Codex answers a 401 with a refresh, and reports only that one's failure.
        if "401" in turn.failure or "/oauth/token" in turn.failure:
            run.ledger.advice = (
                ["runner auth refresh"] if run.settings.auth != "none" else []
            ) + run.plan.offer.after_401
    # The event log is capped, so what the verdict needs is kept apart from it.
    kept = {"message": turn.last_message, "commands": turn.commands}
    write_atomically(run.paths.private / "turn.json", json.dumps(kept).encode())
    run.ledger.agent_read = True
    run.note("agent.ended")
