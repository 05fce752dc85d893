"""Phase: the user's set-up commands, which run with no login and with their own allowed hosts."""

from collections.abc import Callable
from dataclasses import replace

from runner.models import CommandRecord
from runner.outcomes import Halt, Outcome
from runner.pipeline.context import Context
from runner.pipeline.guests import downloads, setup_secrets
from runner.pipeline.guests.commands import describe_failure, run_each
from runner.pipeline.guests.sandboxes import Guest, Sandboxes
from runner.pipeline.phases import onto
from runner.pipeline.phases.workspace import Checkout
from runner.text import storable
from runner.workspace.saving.result import snapshot_of, snapshot_of_sandbox
from runner.workspace.saving.snapshot import changes
from runner.workspace.worktree.submodules import submodule_state

OnCommand = Callable[[CommandRecord], None]
"""Hears of each command as it ends, also of the one that fails."""


def is_needed(context: Context, guest: Guest) -> bool:
    return bool(context.settings.setup) and not guest.environment


def for_agent(context: Context, sandboxes: Sandboxes, guest: Guest, checkout: Checkout, on_command: OnCommand) -> Guest:
    """The guest that the agent is to work in."""
    if not is_needed(context, guest):
        return guest
    context.enter("setup")
    # A folder that is edited in place also holds what an earlier agent left in no commit.
    is_base = checkout.start == checkout.base and not (context.workspace.in_place and context.plan.parent)
    if checkout.conflicts and not context.plan.setup_secrets.given_to(is_base=is_base):
        _run_despite_conflicts(context, guest, on_command)
        return guest
    has_stopped = _run_with_secrets(context, sandboxes, guest, on_command, is_base=is_base)
    downloads.save(context, guest.home, share=False)
    return sandboxes.start_again(guest) if has_stopped else guest


def run_on_commit(
    context: Context,
    sandboxes: Sandboxes,
    guest: Guest,
    checkout: Checkout,
    commit: str,
    on_command: OnCommand,
    *,
    logs: str = "setup",
    where: str = "",
) -> Guest:
    """The guest to go on with, which is a new one if set-up had a secret. Raises `Halt` if set-up fails."""
    is_base = commit == checkout.base
    has_stopped = _run_with_secrets(context, sandboxes, guest, on_command, is_base=is_base, logs=logs, where=where)
    return sandboxes.start_again(guest) if has_stopped else guest


def run_to_store(context: Context, sandboxes: Sandboxes, guest: Guest, on_command: OnCommand) -> None:
    """On the user's own base, in a guest that runs nothing more."""
    _run_with_secrets(context, sandboxes, guest, on_command, is_base=True)


def as_agent_finds_it(context: Context, guest: Guest, checkout: Checkout) -> Checkout:
    workspace = context.workspace
    has_changed = is_needed(context, guest) or (guest.environment and guest.environment.manifest.changed)
    after_setup = snapshot_of(workspace, checkout.start, checkout.submodules).tree if has_changed else None
    if after_setup and checkout.conflicts:
        after_setup = onto.count_as_agents(context, checkout.conflicts, checkout.start, after_setup)
    return replace(
        checkout,
        after_setup=after_setup,
        submodules={path: submodule_state(workspace.tree, path) for path in checkout.submodules},
        path_in_guest=guest.workspace.target,
        overlays=guest.overlays,
    )


def _run_despite_conflicts(context: Context, guest: Guest, on_command: OnCommand) -> None:
    """Markers in a manifest make set-up fail, and only the agent can take them out. The checks have their own."""
    try:
        _run(context, guest, lambda ran: on_command(ran) if ran.passed else None, logs="setup", where="")
    except Halt as failure:
        if failure.outcome is not Outcome.SETUP_FAILED:
            raise
        context.warn(f"{failure.reason}, perhaps for the conflicts, so the agent works without it")


def _run_with_secrets(
    context: Context,
    sandboxes: Sandboxes,
    guest: Guest,
    on_command: OnCommand,
    *,
    is_base: bool,
    logs: str = "setup",
    where: str = "",
) -> bool:
    """Whether it had any. Its sandbox has stopped then, and its files are known to hold none."""
    secrets = context.plan.setup_secrets.given_to(is_base=is_base)
    try:
        _run(context, replace(guest, env=guest.env | secrets), on_command, logs=logs, where=where)
    except Halt as failure:
        raise setup_secrets.with_advice(context, failure, is_base=is_base) from None
    if secrets:
        setup_secrets.stop_and_search(context, sandboxes, guest)
    return bool(secrets)


def _run(context: Context, guest: Guest, on_command: OnCommand, *, logs: str, where: str) -> None:
    """Raises `Halt` at the first command that fails."""
    settings = context.settings
    timeout = settings.setup_timeout
    policy = guest.network.policy(settings.setup_allow_host)
    guest.network.record.setup_allowed = [str(rule) for rule in policy.allow]
    with guest.network.gateway("setup", policy) as gateway:
        folder = context.plan.setup_folder
        each = run_each(context, guest, settings.setup, folder=folder, logs=logs, timeout=timeout, gateway=gateway)
        for ran, _ in each:
            on_command(ran)
            if not ran.passed:
                raise Halt(Outcome.SETUP_FAILED, f"set-up{where}: {describe_failure(ran, timeout, '--setup-timeout')}")


def rewritten_files(context: Context, guest: Guest, checkout: Checkout, commit: str) -> list[str]:
    """The commit's files that set-up has changed in this guest."""
    paths = guest.environment.rewritten if guest.environment else _changed_by_setup(context, guest, checkout, commit)
    return [storable(path) for path in paths if path not in checkout.submodules]


def _changed_by_setup(context: Context, guest: Guest, checkout: Checkout, commit: str) -> list[str]:
    git = context.workspace.staging
    tree = guest.workspace.source
    # Not as the owner, since the checks must find modes and special files as set-up left them.
    snapshot = snapshot_of_sandbox(context.workspace, checkout.start, tree, checkout.submodules, owned=False)
    changed = [path for path, change in changes(git, commit, snapshot.tree).items() if change.status != "A"]
    in_result = changes(git, checkout.base, commit) if snapshot.unsaved else {}
    return list(dict.fromkeys([*changed, *(path for path in snapshot.unsaved if path in in_result)]))
