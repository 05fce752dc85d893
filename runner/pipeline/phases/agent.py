"""Phase: one turn of the agent, under the guest's deadline, the idle deadline and the host's."""

import contextlib
import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from importlib import import_module

from runner.agents.event_log import EVENTS_LOG, EventLog, read_events
from runner.agents.events import COMMAND_LIMIT, AgentEvent, CommandRun, CommandStarted, Turn, TurnFailed
from runner.agents.handoff import schema_for
from runner.agents.protocol import Endpoint, Login, TurnRequest
from runner.credentials.modes import REFRESH_COMMAND
from runner.credentials.routes import ModelRoute
from runner.egress.gateway import Decision, Gateway
from runner.files import write_atomically
from runner.models import AuthRecord
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Guest
from runner.pipeline.phases import conversation
from runner.pipeline.phases.audit import LoginWatch
from runner.sandbox.owned import GUEST_INPUT
from runner.sandbox.protocol import Command, Result
from runner.store.logs import CappedLog, tail_of
from runner.text import counted
from runner.units import format_duration
from runner.workspace.guest.git_mounts import GUEST_GIT

_SCHEMA_FILE = "handoff.schema.json"
# How long the agent has to exit once its turn has ended.
_EXIT_GRACE_S = 3
_LOGIN_POLL_S = 0.04
_QUOTE_LIMIT = 500


@dataclass(frozen=True)
class TurnResult:
    turn: Turn
    halt: Halt | None
    """Why the turn gives nothing to judge."""
    exit_code: int | None = None
    duration_s: float | None = None


def work(
    context: Context,
    guest: Guest,
    opening: conversation.Opening,
    login: Login | None,
    auth: AuthRecord,
    seconds: float,
    on_start: Callable[[], None],
) -> TurnResult:
    """``login`` is what the guest holds. ``auth`` counts what the guest does with it.

    ``on_start`` is called once the way to the model is open. A failure before that is no attempt.
    """
    context.enter("agent")
    # The phase after this one needs it, and it is slow to load.
    threading.Thread(target=import_module, args=("jsonschema",)).start()
    plan = context.plan
    requests_left = auth.max_requests and auth.max_requests - (auth.requests or 0)
    route = plan.login_mode(context.paths.home).route(login, seconds, max_requests=requests_left, trusted=plan.trusted)
    with _connected(context, guest, route, auth) as (gateway, endpoint):
        on_start()
        context.log(context.log_name("prompt.md")).write_bytes(opening.prompt)
        watch = _Watch(context, login)  # only now, since its clock must not count the wait for the disk
        result = _run(context, guest, opening, gateway, endpoint, watch, seconds)
    watch.look_at_login()
    if result.limit_hit:
        context.warn(f"the guest ran into the {result.limit_hit} limit")
    halt = _judge_process(context, watch, result) or _judge_ending(context, watch.turn)
    if route.broker and route.broker.exhausted:
        spent = counted(auth.requests or 0, "request")
        halt = Halt(Outcome.AGENT_FAILED, f"the agent used up its {spent} (--max-requests)")
    return TurnResult(watch.turn, halt, result.exit_code, round(result.duration_s, 3))


def replay(context: Context) -> TurnResult:
    """For a turn whose end the runner did not see: the stored events tell whether the agent had finished."""
    turn = Turn()
    for event in read_events(context.log(context.log_name(EVENTS_LOG)), context.agent):
        turn.add(event)
    killed = Halt(Outcome.CANCELLED, "the runner was killed before the agent finished", signal.SIGKILL)
    return TurnResult(turn, _judge_ending(context, turn) if turn.ending else killed)


def keep(context: Context, turn: Turn) -> None:
    """Store what the verdict and a later turn need. The guest must have stopped."""
    conversation.keep(context, turn.conversation_id)
    if turn.truncated:
        context.warn(f"{EVENTS_LOG} is truncated: {context.agent.title}'s output passed a size limit")
    kept = {"message": turn.last_message, "runs": list(map(asdict, turn.runs)), "edited": turn.edited}
    write_atomically(context.paths.last_turn, json.dumps(kept).encode(), sync=False)


def kept_turn(context: Context) -> Turn:
    kept = json.loads(context.paths.last_turn.read_bytes())
    runs = kept["runs"] if "runs" in kept else [{"command": command} for command in kept["commands"]]  # as 0.1 has it
    return Turn(last_message=kept["message"], runs=[CommandRun(**run) for run in runs], edited=kept.get("edited", []))


class _Watch:
    """Follows the events, and says when there is no more reason to wait."""

    def __init__(self, context: Context, login: Login | None) -> None:
        self.turn = Turn()
        self.went_idle = False
        self._context = context
        self._login = LoginWatch(context, login.raw) if login else None
        self._last_output = self._next_look = time.monotonic()
        self._ended_at: float | None = None

    def look_at_login(self) -> None:
        if self._login:
            self._login.look()

    def on_output(self) -> None:
        self._last_output = time.monotonic()

    def on_event(self, event: AgentEvent) -> None:
        self.turn.add(event, time.time())
        if not self.turn.ending:
            self._ended_at = None
        elif not self._ended_at:
            # Recovery takes an ended turn in the log for finished work, so that work reaches the disk first.
            self._context.sync_files("agent.ended")
            self._ended_at = time.monotonic()
        if isinstance(event, CommandStarted):
            self.look_at_login()
            self._context.emit("command", self._context.secrets.redact_text(event.command)[:COMMAND_LIMIT])

    def should_stop(self) -> bool:
        moment = time.monotonic()
        if moment >= self._next_look:
            self.look_at_login()
            self._next_look = moment + _LOGIN_POLL_S
        if self._ended_at:
            return moment > self._ended_at + _EXIT_GRACE_S
        self.went_idle = moment > self._last_output + self._context.settings.idle_timeout
        return self.went_idle or self._context.cancelled()


@contextlib.contextmanager
def _connected(
    context: Context, guest: Guest, route: ModelRoute, auth: AuthRecord
) -> Iterator[tuple[Gateway, Endpoint]]:
    def count(decision: Decision) -> None:
        if decision.allowed and route.is_refresh(decision.host, decision.port):
            auth.token_endpoint_connections += 1

    policy = guest.network.policy(context.settings.allow_host, *route.hosts)
    guest.network.record.allowed = list(dict.fromkeys(map(str, policy.allow)))
    services = {**route.services, **context.agent.services(route.endpoint)}
    try:
        with guest.network.gateway("agent", policy, services=services, watch=count) as gateway:
            yield gateway, replace(route.connect(gateway), backend_provider=context.plan.backend.model_provider)
    finally:
        if route.broker:
            route.broker.close()
            auth.requests = (auth.requests or 0) + route.broker.requests


def _run(
    context: Context,
    guest: Guest,
    opening: conversation.Opening,
    gateway: Gateway,
    endpoint: Endpoint,
    watch: _Watch,
    seconds: float,
) -> Result:
    plan = context.plan
    assert plan.installation
    (guest.started.input_folder / _SCHEMA_FILE).write_text(json.dumps(schema_for(context.id)))
    request = TurnRequest(
        installation=plan.installation,
        version=plan.versions[context.agent.name],
        settings=context.settings,
        endpoint=endpoint,
        service_ports=gateway.service_ports,
        folder=opening.folder,
        writable=[guest.workspace.target] if context.workspace.in_place else [guest.workspace.target, GUEST_GIT],
        handoff_schema=f"{GUEST_INPUT}/{_SCHEMA_FILE}",
        conversation_id=opening.conversation_id,
    )
    invocation = context.agent.command(request)
    with (
        CappedLog(context.log(context.log_name(_stderr_log(context)))) as stderr,
        context.log(context.log_name(EVENTS_LOG)).open("wb", buffering=0) as stream,
    ):
        events = EventLog(stream, context.agent, watch.on_event)

        def on_output(chunk: bytes) -> None:
            watch.on_output()
            events.write(chunk)

        result = guest.run(
            Command(
                invocation.argv,
                timeout=seconds,
                stdout=on_output,
                stderr=stderr.write,
                cwd=opening.folder,
                env=invocation.env,
                first_on_path=invocation.first_on_path,
                stdin=opening.prompt,
                gateway=gateway,
                should_stop=watch.should_stop,
                calls_model=True,
            )
        )
        events.flush()
    if stderr.cut:
        context.warn(f"{_stderr_log(context)} is truncated: it keeps the start and the end of the output")
    return result


def _stderr_log(context: Context) -> str:
    return f"{context.agent.name}.log"


def _judge_process(context: Context, watch: _Watch, result: Result) -> Halt | None:
    title = context.agent.title
    turn = watch.turn
    if turn.ending:
        if result.ending != "exited":
            context.warn(f"{title} finished its turn but did not exit, and was stopped")
        elif result.exit_code and not isinstance(turn.ending, TurnFailed):
            return Halt(Outcome.AGENT_FAILED, f"{title} exited with {result.exit_code} after its turn")
        return None
    timeout = format_duration(context.settings.timeout)
    if result.ending == "guest_deadline":
        return Halt(Outcome.TIMED_OUT, f"guest deadline: the agent was still at work after {timeout} (--timeout)")
    if result.ending == "host_deadline":
        return Halt(Outcome.TIMED_OUT, f"host deadline: the guest outlived its own limit of {timeout} (--timeout)")
    if watch.went_idle:
        idle = format_duration(context.settings.idle_timeout)
        return Halt(Outcome.TIMED_OUT, f"idle deadline: the agent was silent for {idle} (--idle-timeout)")
    if result.limit_hit:
        return Halt(Outcome.AGENT_FAILED, f"{title} was killed at the {result.limit_hit} limit")
    _, _, last_line = tail_of(context.log(context.log_name(_stderr_log(context)))).rpartition("\n")
    said = context.quote(turn.last_error or last_line or "it said nothing", _QUOTE_LIMIT)
    exited = Halt(Outcome.AGENT_FAILED, f"{title} exited with {result.exit_code} before its turn ended: {said}")
    return context.cancellation_cause() or exited


def _judge_ending(context: Context, turn: Turn) -> Halt | None:
    failure = turn.ending
    if not isinstance(failure, TurnFailed):
        return None
    reason = context.quote(failure.text, _QUOTE_LIMIT)
    if failure.kind == "usage_limit":
        return Halt(Outcome.USAGE_LIMIT, reason)
    if failure.kind == "unauthorized":
        refresh = [] if context.settings.auth == "none" else [REFRESH_COMMAND]
        return Halt(Outcome.AGENT_FAILED, reason, advice=refresh + context.plan.backend.after_401)
    return Halt(Outcome.AGENT_FAILED, reason)
