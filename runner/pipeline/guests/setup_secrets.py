"""Keeping what `--setup-env` gave a set-up from all that comes after it."""

import posixpath
from collections.abc import Iterator

from runner.guest_tree import Entry, GuestTree
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests.sandboxes import Guest, Sandboxes
from runner.preflight.setup_secrets import names_in
from runner.text import one_line
from runner.workspace.guest.secret_scan import files_with_secrets

LEFT_BEHIND = "setup_left_secret"
WITHHELD = "setup_lacked_secret"


def stop_and_search(context: Context, sandboxes: Sandboxes, guest: Guest) -> None:
    """Raises `Halt` if set-up has left a secret in a mount. What it wrote elsewhere goes with the sandbox."""
    (state,) = (state for state in sandboxes.unsettled() if state.name == guest.record.name)
    if not sandboxes.owned(state).stop():
        raise Halt(Outcome.RUNNER_FAILED, "the set-up's sandbox did not stop")
    if path := next(_files_with_secrets(context, guest), None):
        names = " or ".join(context.plan.setup_secrets.values)
        reason = (
            f"set-up left the value of {names} in {one_line(context.secrets.safe_name(path))}, so nothing of it is "
            "stored or shown to the agent; have the tool read the variable, or have set-up remove that file"
        )
        raise Halt(Outcome.SETUP_FAILED, reason, code=LEFT_BEHIND)


def with_advice(context: Context, failure: Halt, *, is_base: bool) -> Halt:
    """For a set-up that has failed: which secrets it went without, and how to hand them over."""
    secrets = context.plan.setup_secrets
    lacking = [name for name in names_in(context.settings) if name not in secrets.given_to(is_base=is_base)]
    if not lacking or failure.outcome is not Outcome.SETUP_FAILED:
        return failure
    reason = f"{failure.reason}; it had no {' or '.join(lacking)}"
    if is_base and secrets.for_base:
        reason += ", which is not set here"
    elif context.plan.kind == "shell":
        reason += ", which no shell on an agent's code gets"
    else:
        flags = " ".join(f"--result-setup-env {name}" for name in lacking)
        reason += f", since it may run an agent's code; to hand that over all the same, type {flags}"
    return Halt(failure.outcome, reason, advice=failure.advice, code=WITHHELD)


def _files_with_secrets(context: Context, guest: Guest) -> Iterator[str]:
    """By their paths in the guest."""
    mounts = guest.started.spec.mounts
    read_only = {mount.target for mount in mounts if not mount.writable}

    def is_writable(folder: Entry) -> bool:
        """The git directories that the user's folder came with are not, and the guest does not see their config."""
        return posixpath.join(guest.workspace.target, folder.path) not in read_only

    for mount in (guest.workspace, *(mount for mount in mounts if mount.writable)):
        is_users = context.workspace.in_place and mount.source == context.workspace.tree
        layers = [GuestTree(mount.source, unlock=not (is_users or mount.scratch))]
        layers += [GuestTree(mount.scratch / "upper", unlock=True)] if mount.scratch else []
        for layer in layers:
            found = files_with_secrets(layer, 0, context.secrets, enter=is_writable if is_users else lambda _: True)
            yield from (posixpath.join(mount.target, entry.path) for entry in found)
