"""Phase: opening the agent's conversation, anew or where an earlier turn left it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from runner.agents.prompt import Briefing, write_prompt
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.pipeline.guests.project_programs import ProjectPrograms, project_programs
from runner.pipeline.guests.sandboxes import Guest
from runner.pipeline.phases import onto
from runner.pipeline.phases.repair import Feedback
from runner.pipeline.phases.workspace import Checkout
from runner.preflight.request import ParentRun
from runner.units import MIB
from runner.workspace.saving.snapshot import FILE_LIMIT
from runner.workspace.worktree import included

CONVERSATION_LOG = "thread.jsonl"
_LIMIT = 64 * MIB


@dataclass(frozen=True)
class Opening:
    prompt: bytes
    folder: str
    """Where the agent starts, as it sees it."""
    conversation_id: str | None
    """Set where it goes on with a conversation that is now in its home."""
    programs: ProjectPrograms


def open_turn(context: Context, guest: Guest, checkout: Checkout, seconds: float, feedback: Feedback | None) -> Opening:
    plan = context.plan
    conversation_id = None
    if feedback:
        conversation_id = _restore(context, feedback.conversation_id, context.log(CONVERSATION_LOG))
    elif plan.parent and plan.parent.conversation_agent != plan.agent:
        context.warn("the agent has changed, so a new conversation starts from the earlier files and task")
    elif plan.parent:
        stored = context.paths.home.run(plan.parent.conversation_run or plan.parent.id).evidence / CONVERSATION_LOG
        conversation_id = _restore(context, plan.parent.conversation_id, stored)
    briefing = Briefing(
        run_id=context.id,
        agent=context.agent,
        settings=context.settings,
        workspace=checkout.path_in_guest,
        folder=guest.folder(plan.source.subfolder),
        branch=None if context.workspace.in_place else checkout.branch,
        file_limit=FILE_LIMIT,
        absent=checkout.absent,
        seconds=seconds,
        earlier_work=_earlier_work(plan.parent) if plan.parent and not conversation_id else (),
        feedback=feedback.text if feedback else None,
    )
    knows_task = feedback and conversation_id
    if not knows_task:
        merge = onto.briefing(context, checkout.conflicts, checkout.conflict_messages)
        briefing = replace(briefing, task=plan.task, instructions=plan.instructions, merge=merge)
    if feedback and not conversation_id:
        attempt = "An earlier attempt at the task below, which the host did not accept"
        briefing = replace(briefing, earlier_work=[*briefing.earlier_work, f"{attempt}. {feedback.summary}".strip()])
    programs = project_programs(context, guest, checkout.start, plan.source.subfolder)
    return Opening(write_prompt(briefing).encode(), briefing.folder, conversation_id, programs)


def _earlier_work(parent: ParentRun) -> list[str]:
    parts = {"The first task": parent.first_task, "The last task": parent.task, "What was done": parent.summary}
    return [f"{label}: {text}" for label, text in parts.items() if text]


def keep(context: Context, conversation_id: str | None) -> None:
    home = GuestTree(context.paths.agent_home, unlock=True)
    path = conversation_id and context.agent.find_conversation(home, conversation_id)
    if path and (entry := home.entry(path)) and entry.stat.st_size <= _LIMIT:
        content = home.read(path, _LIMIT) or b""
        for marker, value in _markers(context).items():
            content = content.replace(value, marker)
        context.log(CONVERSATION_LOG).write_bytes(content)


def _markers(context: Context) -> dict[bytes, bytes]:
    """The log is evidence, and holds no secret value. A later turn that is given the same variable gets it back."""
    variables = context.plan.variables | included.variables(context.workspace)
    secret = {name: value for name, value in variables.items() if context.secrets.hides(value)}
    longest_first = sorted(secret, key=lambda name: -len(secret[name]))
    return {f"[REDACTED:{name}]".encode(): _in_json(secret[name]) for name in longest_first}


def _in_json(value: str) -> bytes:
    return json.dumps(value, ensure_ascii=False)[1:-1].encode(errors="replace")


def _restore(context: Context, conversation_id: str | None, stored: Path) -> str | None:
    if not context.agent.traits.keeps_conversation:
        return None
    path = conversation_id and context.agent.conversation_path(conversation_id)
    content = GuestTree(stored.parent).read(stored.name, _LIMIT)
    if not (path and content):
        context.warn("the earlier conversation was not kept, so a new one starts from its files and its task")
        return None
    if not context.agent.can_resume(content, context.settings):
        context.warn("the way to the model has changed, so a new conversation starts from the earlier files and task")
        return None
    for marker, value in _markers(context).items():
        content = content.replace(marker, value)
    GuestTree(context.paths.agent_home).write(path, context.secrets.login_only().redact(content))
    return conversation_id
