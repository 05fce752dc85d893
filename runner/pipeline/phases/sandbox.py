"""Phase: giving a sandbox its workspace, its git, its home and its mounts, and starting it."""

import contextlib
from pathlib import Path

from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.models import Role
from runner.pipeline.context import Context
from runner.pipeline.guests import downloads, siblings
from runner.pipeline.guests.sandboxes import GUEST_REPORTS, Guest, Sandboxes
from runner.pipeline.phases.workspace import Checkout
from runner.pipeline.state import SandboxState
from runner.sandbox import backends
from runner.sandbox.protocol import GUEST_HOME, Mount
from runner.workspace.guest.git_mounts import add_unshared_objects, give_private_git, guard_git_metadata
from runner.workspace.guest.guest_lfs import name_filter
from runner.workspace.lfs import LfsStore
from runner.workspace.private_git import guest_gitconfig
from runner.workspace.setup_cache.environments import Environment
from runner.workspace.worktree import included
from runner.workspace.worktree.checkout import check_out
from runner.workspace.worktree.submodules import fill_submodules


def start_for_agent(
    context: Context, sandboxes: Sandboxes, checkout: Checkout, environment: Environment | None
) -> Guest:
    context.enter("sandbox")
    workspace = context.workspace
    agent = context.agent
    tree = _workspace_mount(context, workspace.tree)
    if workspace.in_place:
        mounts = guard_git_metadata(workspace, tree.target, trusted=context.plan.trusted)
    else:
        git_dir = workspace.guest_git_dir
        mounts = _give_git(context, tree, workspace.base_index, git_dir, checkout.branch, checkout.start, environment)
    assert context.plan.installation
    mounts += agent.mounts(context.plan.installation)
    mounts.append(Mount(source=private_folder(context.paths.agent_home), target=agent.home_in_guest, writable=True))
    return _start(context, sandboxes, sandboxes.plan("agent"), tree, mounts, environment)


def start_again(context: Context, sandboxes: Sandboxes, stopped: Guest) -> Guest:
    """For a repair: a new sandbox over the agent's files."""
    context.enter("sandbox")
    return sandboxes.start_again(stopped)


def start_on_commit(
    context: Context,
    sandboxes: Sandboxes,
    checkout: Checkout,
    commit: str,
    role: Role,
    environment: Environment | None,
    *,
    is_variant: bool = False,
) -> Guest:
    """A sandbox that holds the commit and nothing that the agent has touched.

    A variant is a commit that only the staging repository has.
    """
    state = sandboxes.plan(role)
    folder = private_folder(sandboxes.owned(state).folder)
    tree = _workspace_mount(context, private_folder(folder / "workspace"))
    index = folder / "index"
    git = context.workspace.staging.on(tree.source, index)
    spare = sandboxes.spares.move_checkout(tree.source, index, commit)
    check_out(context.workspace, commit, tree.source, index, holds=spare)
    if checkout.submodules:
        fill_submodules(git, context.plan.source.root)
    mounts = _give_git(context, tree, index, folder / "git", checkout.branch, commit, environment)
    if is_variant and context.plan.trusted:
        add_unshared_objects(context.workspace, folder / "git", commit, checkout.base)
    if role == "verify":
        mounts.append(Mount(source=private_folder(folder / "reports"), target=GUEST_REPORTS, writable=True))
    return _start(context, sandboxes, state, tree, mounts, environment)


def path_in_guest(context: Context, tree: Path) -> str:
    return backends.load(context.plan.backend.backend).workspace_path(tree)


def _workspace_mount(context: Context, tree: Path) -> Mount:
    return Mount(source=tree, target=path_in_guest(context, tree), writable=True)


def _give_git(
    context: Context, tree: Mount, index: Path, git_dir: Path, branch: str, commit: str, environment: Environment | None
) -> list[Mount]:
    if environment:
        environment.backdate_inputs(context.workspace.staging.on(tree.source, index))
    mounts = give_private_git(
        context.workspace,
        tree=tree.source,
        at=tree.target,
        index=index,
        git_dir=git_dir,
        branch=branch,
        commit=commit,
        trusted=context.plan.trusted,
        merge_base=context.plan.merge_base,
        against=context.plan.against,
    )
    if environment:
        environment.restore_git_files(git_dir)
    return mounts


def _start(
    context: Context,
    sandboxes: Sandboxes,
    state: SandboxState,
    tree: Mount,
    mounts: list[Mount],
    environment: Environment | None,
) -> Guest:
    plan = context.plan
    is_agent = state.role == "agent"
    folder = private_folder(sandboxes.owned(state).folder)
    home = private_folder(folder / "home")
    included.copy_into(context.workspace, tree.source)
    spare = sandboxes.spares.take_copy(environment, folder / "spare") if environment else None
    mounts = [*mounts, _lay_home(context, home, state.role, environment, spare.home if spare else None)]
    if environment and is_agent and plan.backend.overlays:
        mounts += environment.restore_with_overlays(tree.source, tree.target, folder / "overlays")
    elif environment:
        environment.restore_files(tree.source, spare=spare.files if spare else None)
    # What is mounted in the home, such as a skill, is for the agent alone.
    mounts += [mount for mount in plan.mounts if is_agent or not mount.target.startswith(GUEST_HOME)]
    mounts += siblings.mounts_for(context, tree.target)
    env = {context.agent.home_variable: context.agent.home_in_guest} if is_agent else {}
    return sandboxes.start(state, tree, mounts, env=env, home=home, environment=environment)


def _lay_home(context: Context, home: Path, role: Role, environment: Environment | None, spare: Path | None) -> Mount:
    """A home that starts as the environment's, or else with the download caches. Neither can be changed through it.

    A ``spare`` copy of the environment's home is used up.
    """
    # A home that set-up is about to fill for later runs must be whole in one folder.
    is_kept = not environment and downloads.may_write_cache(context)
    # In an overlay, a check could rename none of the folders that were there.
    is_overlay = context.plan.backend.overlays and role != "verify" and not is_kept and not spare
    mount = Mount(source=home, target=GUEST_HOME, writable=True)
    with contextlib.ExitStack() as while_copying:
        held = context.held if is_overlay else while_copying
        stored = environment.home if environment else downloads.newest(context, held)
        if stored and is_overlay:
            mount = Mount(source=stored, target=GUEST_HOME, writable=True, scratch=home)
        elif spare:
            spare.replace(home)
        elif stored:
            home.rmdir()
            GuestTree(stored).copy(".", GuestTree(home.parent), home.name)
    if not environment:
        own_files = GuestTree(private_folder(home / "upper") if mount.scratch else home)
        own_files.write(".gitconfig", guest_gitconfig(context.plan.source).encode(errors="replace"))
        if LfsStore.of(context.plan.source):
            name_filter(own_files)
    return mount
