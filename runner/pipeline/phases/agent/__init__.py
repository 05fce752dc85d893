"""Phase: one turn of the agent, under the guest's deadline, the idle deadline and the host's."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace

from runner.agents.event_log import EVENTS_LOG, EventLog, read_events
from runner.agents.events import CommandRun, Turn
from runner.agents.handoff import schema_for
from runner.agents.protocol import Endpoint, Login, TurnRequest
from runner.credentials.routes import ModelRoute
from runner.egress.gateway import Decision, Gateway
from runner.files import write_atomically
from runner.guest_tree import GuestTree
from runner.models import AuthRecord
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Guest
from runner.pipeline.phases import conversation
from runner.pipeline.phases.agent import ending
from runner.pipeline.phases.agent.watch import Watch
from runner.sandbox.owned import GUEST_INPUT
from runner.sandbox.protocol import Command, Result
from runner.store.logs import CappedLog
from runner.text import counted
from runner.workspace.private_git import GUEST_GIT

SUBAGENTS_LOG = "subagents.jsonl"
_SCHEMA_FILE = "handoff.schema.json"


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
    plan = context.plan
    requests_left = auth.max_requests and auth.max_requests - (auth.requests or 0)
    route = plan.login_mode(context.paths.home).route(login, seconds, max_requests=requests_left, trusted=plan.trusted)
    watch = Watch(context, login)
    with _connected(context, guest, route, auth, watch.on_activity) as (gateway, endpoint):
        on_start()
        context.log(context.log_name("prompt.md")).write_bytes(opening.prompt)
        watch.on_activity()  # the idle deadline must not count the wait for the disk
        result = _run(context, guest, opening, gateway, endpoint, watch, seconds)
    watch.look_at_login()
    if result.limit_hit:
        context.warn(f"the guest ran into the {result.limit_hit} limit")
    halt = ending.judge(context, guest, opening.folder, watch, result)
    if route.broker and route.broker.exhausted:
        spent = counted(auth.requests or 0, "request")
        halt = Halt(Outcome.AGENT_FAILED, f"the agent used up its {spent} (--max-requests)")
    return TurnResult(watch.turn, halt, result.exit_code, round(result.duration_s, 3))


def replay(context: Context) -> TurnResult:
    """For a turn whose end the runner did not see: the stored events tell whether the agent had finished."""
    turn = Turn()
    for event in read_events(context.log(context.log_name(EVENTS_LOG)), context.agent):
        turn.add(event)
    return TurnResult(turn, ending.judge_unseen(context, turn))


def keep(context: Context, turn: Turn) -> None:
    """Store what the verdict and a later turn need. The guest must have stopped."""
    if not turn.is_posture_forbidden:  # that one was stopped at once, perhaps before it held the task
        conversation.keep(context, turn.conversation_id)
    _add_subagents(context, turn)
    for warning in turn.warnings:
        context.warn(f"{context.agent.title}: {context.quote(warning, ending.QUOTE_LIMIT)}")
    if turn.truncated:
        context.warn(f"{EVENTS_LOG} is truncated: {context.agent.title}'s output passed a size limit")
    kept = {
        "truncated": turn.truncated,
        "message": turn.last_message,
        "runs": list(map(asdict, turn.runs)),
        "edited": turn.edited,
    }
    write_atomically(context.paths.last_turn, json.dumps(kept).encode(), sync=False)


def _add_subagents(context: Context, turn: Turn) -> None:
    if not turn.conversation_id:
        return
    found = context.agent.subagent_work(GuestTree(context.paths.agent_home, unlock=True), turn.conversation_id)
    turn.subagent_usage = found.usage
    if found.output:
        with context.log(context.log_name(SUBAGENTS_LOG)).open("wb") as stream:
            events = EventLog(stream, context.agent, turn.add_from_subagent)
            for document in found.output:
                events.write(json.dumps(document).encode() + b"\n")


def kept_turn(context: Context) -> Turn:
    kept = json.loads(context.paths.last_turn.read_bytes())
    runs = kept["runs"] if "runs" in kept else [{"command": command} for command in kept["commands"]]  # as 0.1 has it
    return Turn(
        last_message=kept["message"],
        runs=[CommandRun(**run) for run in runs],
        edited=kept.get("edited", []),
        truncated=kept.get("truncated", False),
    )


@contextlib.contextmanager
def _connected(
    context: Context, guest: Guest, route: ModelRoute, auth: AuthRecord, on_traffic: Callable[[], None]
) -> Iterator[tuple[Gateway, Endpoint]]:
    def count(decision: Decision) -> None:
        if decision.allowed and route.is_refresh(decision.host, decision.port):
            auth.token_endpoint_connections += 1

    policy = guest.network.policy(context.settings.allow_host, *route.hosts)
    guest.network.record.allowed = list(dict.fromkeys(map(str, policy.allow)))
    services = {**route.services, **context.agent.services(route.endpoint)}
    try:
        with guest.network.gateway("agent", policy, services=services, watch=count) as gateway:
            endpoint = route.connect(gateway, on_traffic)
            yield gateway, replace(endpoint, backend_provider=context.plan.backend.model_provider)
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
    watch: Watch,
    seconds: float,
) -> Result:
    plan = context.plan
    assert plan.installation
    (guest.started.input_folder / _SCHEMA_FILE).write_text(json.dumps(schema_for(context.id)))
    request = TurnRequest(
        run_id=context.id,
        trusted=plan.trusted,
        installation=plan.installation,
        version=plan.versions.get(context.agent.name, ""),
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
        CappedLog(context.log(context.log_name(ending.stderr_log(context)))) as stderr,
        context.log(context.log_name(EVENTS_LOG)).open("wb", buffering=0) as stream,
    ):
        events = EventLog(stream, context.agent, watch.on_event)

        def on_output(chunk: bytes) -> None:
            watch.on_activity()
            events.write(chunk)

        def on_error_output(chunk: bytes) -> None:
            if context.agent.traits.prints_plain_text:
                watch.on_activity()
            stderr.write(chunk)

        result = guest.run(
            Command(
                invocation.argv,
                timeout=seconds,
                stdout=on_output,
                stderr=on_error_output,
                cwd=opening.folder,
                env={**opening.programs.env, **invocation.env},
                first_on_path=[*invocation.first_on_path, *opening.programs.path],
                stdin=opening.prompt,
                gateway=gateway,
                should_stop=watch.should_stop,
                calls_model=True,
            )
        )
        events.flush()
    if stderr.cut:
        context.warn(f"{ending.stderr_log(context)} is truncated: it keeps the start and the end of the output")
    return result
