"""Following the agent while it works."""

import contextlib
import time
from itertools import islice

from runner.agents.events import COMMAND_LIMIT, AgentEvent, CommandStarted, Turn
from runner.agents.protocol import Login
from runner.guest_tree import GuestTree
from runner.pipeline.context import Context
from runner.pipeline.phases.audit import LoginWatch

# How long the agent has to exit once its turn has ended.
_EXIT_GRACE_S = 3
_GRACE_IF_IT_MUST_EXIT_S = 30
_LOGIN_POLL_S = 0.04
_HOME_POLL_S = 0.5
_MOST_HOME_FILES = 1000


class Watch:
    """Follows the events, and says when there is no more reason to wait."""

    def __init__(self, context: Context, login: Login | None) -> None:
        self.turn = Turn()
        self.went_idle = False
        self._context = context
        self._login = LoginWatch(context, login.raw) if login else None
        self._last_activity = self._next_look = self._next_look_at_home = time.monotonic()
        self._home_size = 0
        self._ended_at: float | None = None

    def look_at_login(self) -> None:
        if self._login:
            self._login.look()

    def on_activity(self) -> None:
        """Output, or traffic with the model: the agent prints nothing while it thinks, or waits for a command."""
        self._last_activity = time.monotonic()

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
        if self._context.settings.backend_auth and moment >= self._next_look_at_home:
            self._look_at_home()
            self._next_look_at_home = moment + _HOME_POLL_S
        if self.turn.is_posture_forbidden:
            return True
        if self._ended_at and self._context.agent.traits.must_exit:
            return moment > self._ended_at + _GRACE_IF_IT_MUST_EXIT_S or self._context.cancelled()
        if self._ended_at:
            return moment > self._ended_at + _EXIT_GRACE_S
        self.went_idle = moment > self._last_activity + self._context.settings.idle_timeout
        return self.went_idle or self._context.cancelled()

    def _look_at_home(self) -> None:
        """The gateway does not see a back end's own way to the model. Each answer lengthens a conversation here."""
        with contextlib.suppress(OSError):
            entries = islice(GuestTree(self._context.paths.agent_home).walk(), _MOST_HOME_FILES)
            size = sum(entry.stat.st_size for entry in entries if entry.is_file)
            if size != self._home_size:
                self._home_size = size
                self.on_activity()
