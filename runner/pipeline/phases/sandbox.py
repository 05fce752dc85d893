"""A run's sandboxes: furnishing them, and making sure that they have stopped and gone."""

import contextlib
import os
import posixpath
from dataclasses import dataclass, replace
from pathlib import Path

from runner.egress.upstream import CA_VARIABLES, certificate_bundle
from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.models import Role, SandboxRecord
from runner.pipeline import downloads, spare_files
from runner.pipeline.context import Run
from runner.pipeline.state import OwnedSandbox
from runner.sandbox import backends
from runner.sandbox.protocol import GUEST_HOME, GUEST_SUPPORT, Handle, Mount, Presence, Sandbox, Spec
from runner.workspace import included
from runner.workspace.checkout import check_out, fill_submodules
from runner.workspace.environments import Environment
from runner.workspace.guest_view import give_private_git, guard_git_metadata
from runner.workspace.private_git import guest_gitconfig

GUEST_CODEX = f"{GUEST_SUPPORT}/codex"
GUEST_CODEX_HOME = f"{GUEST_SUPPORT}/codex-home"
GUEST_INPUT = f"{GUEST_SUPPORT}/input"


@dataclass(frozen=True)
class Guest:
    sandbox: Sandbox
    spec: Spec
    record: SandboxRecord
    env: dict[str, str]
    input_folder: Path
    """Seen read-only at `GUEST_INPUT`."""
    home: Path
    needs_setup: bool
    environment: Environment | None
    """The stored environment that its workspace holds already."""

    def folder(self, subfolder: str) -> str:
        """A subfolder of the workspace, as the guest sees it. The root stands in for one that the commit lacks."""
        exists = subfolder != "." and GuestTree(self.spec.workspace.source).is_folder(subfolder)
        return posixpath.join(self.spec.workspace.target, subfolder) if exists else self.spec.workspace.target

    def record_what_held(self) -> None:
        in_force = self.sandbox.in_force()
        self.record.mounts = [mount.as_record() for mount in in_force.mounts]
        self.record.limits, self.record.not_enforced = in_force.limits, list(in_force.not_enforced)


def start_for_agent(run: Run, environment: Environment | None) -> Guest:
    run.enter("sandbox")
    workspace, plan = run.workspace, run.plan
    assert plan.codex
    at = run.ledger.guest_workspace = backends.load(plan.offer.backend).workspace_path(workspace.tree)
    if environment:
        environment.backdate_inputs(workspace.staging.on(workspace.tree, workspace.base_index))
    if workspace.in_place:
        mounts = guard_git_metadata(workspace, at, trusted=plan.trusted)
    else:
        mounts = _git_mounts(run, workspace.tree, at, workspace.base_index, workspace.guest_git_dir, run.start)
    for part, path in plan.codex.parts().items():
        mounts.append(Mount(source=path, target=posixpath.normpath(f"{GUEST_CODEX}/{part}")))
    mounts.append(Mount(source=private_folder(run.paths.codex_home), target=GUEST_CODEX_HOME, writable=True))
    tree = Mount(source=workspace.tree, target=at, writable=True)
    guest = _start(run, _name(run, "agent"), tree, mounts, environment)
    _copy_for_checks(run, environment)
    return guest


def start_on_commit(run: Run, commit: str, role: Role, environment: Environment | None) -> Guest:
    """A sandbox that holds the commit and nothing that the agent has touched."""
    owned = _name(run, role)
    folder = private_folder(_folder(run, owned))
    tree, index = private_folder(folder / "workspace"), folder / "index"
    if run.spare:
        run.spare.move_to(tree, index, commit)
    check_out(run.workspace, commit, tree, index)
    if run.ledger.submodules:
        fill_submodules(run.workspace.staging.on(tree, index), run.plan.source.root, folder / "submodules")
    if environment:
        environment.backdate_inputs(run.workspace.staging.on(tree, index))
    at = backends.load(run.plan.offer.backend).workspace_path(tree)
    mounts = _git_mounts(run, tree, at, index, folder / "git", commit)
    return _start(run, owned, Mount(source=tree, target=at, writable=True), mounts, environment)


def start_again(run: Run, stopped: Guest) -> Guest:
    """A new sandbox over the files of one that has stopped."""
    run.enter("sandbox")
    _copy_for_checks(run, stopped.environment)
    owned = _name(run, stopped.record.role)
    spec = replace(
        stopped.spec, name=owned.name, folder=private_folder(private_folder(_folder(run, owned)) / "backend")
    )
    return replace(stopped, sandbox=_create(run, owned, spec), spec=spec, record=run.record.sandboxes[-1])


def attach(run: Run, owned: OwnedSandbox) -> Sandbox:
    offer = run.plan.offer
    return backends.load(offer.backend).attach(offer, owned.name, _folder(run, owned) / "backend", owned.handle)


def stop_all(run: Run) -> bool:
    """Whether every guest is known to have stopped. Nothing is written, so a full disk cannot get in the way."""
    run.ledger.doubt = None
    for owned in run.ledger.sandboxes:
        if not owned.settled and attach(run, owned).stop() not in (Presence.STOPPED, Presence.GONE):
            run.ledger.doubt = f"the sandbox {owned.name} could not be confirmed as ours and stopped"
    return not run.ledger.doubt


def remove(run: Run, owned: OwnedSandbox) -> None:
    if owned.settled:
        return
    if attach(run, owned).remove() is not Presence.GONE:
        run.ledger.doubt = f"the sandbox {owned.name} could not be confirmed as ours and removed"
        return
    remove_tree(_folder(run, owned))
    owned.settled = True
    next(record for record in run.record.sandboxes if record.name == owned.name).removed = True
    run.note("sandbox.removed")


def _folder(run: Run, owned: OwnedSandbox) -> Path:
    return run.paths.private / owned.name


def _name(run: Run, role: Role) -> OwnedSandbox:
    owned = OwnedSandbox(name=f"runner-{run.id}-{role}-{os.urandom(4).hex()}", role=role)
    run.ledger.sandboxes.append(owned)
    offer = run.plan.offer
    run.record.sandboxes.append(SandboxRecord(backend=offer.backend, name=owned.name, role=role, image=offer.image))
    run.note("sandbox.planned")
    return owned


def _git_mounts(run: Run, tree: Path, at: str, index: Path, git_dir: Path, commit: str) -> list[Mount]:
    branch, trusted = run.ledger.branch, run.plan.trusted
    return give_private_git(
        run.workspace, tree=tree, at=at, index=index, git_dir=git_dir, branch=branch, commit=commit, trusted=trusted
    )


def _start(
    run: Run, owned: OwnedSandbox, workspace: Mount, mounts: list[Mount], environment: Environment | None
) -> Guest:
    plan, folder = run.plan, private_folder(_folder(run, owned))
    home, inputs = private_folder(folder / "home"), private_folder(folder / "input")
    included.lay_into(run.workspace, workspace.source)
    mounts.append(_lay_home(run, home, owned.role, environment))
    if environment and owned.role == "agent" and plan.offer.overlays:
        mounts += environment.lay_with_overlays(workspace.source, workspace.target, folder / "overlays")
    elif environment:
        environment.lay_files(workspace.source, spare=spare_files.take(run, environment, folder / "spare"))
    if owned.role == "agent":
        inside = (mount for mount in mounts if mount.target.startswith(f"{workspace.target}/"))
        run.ledger.overlays = {posixpath.relpath(m.target, workspace.target): m.scratch for m in inside if m.scratch}
    env = {"CODEX_HOME": GUEST_CODEX_HOME} if owned.role == "agent" else {}
    if bundle := certificate_bundle():
        (inputs / "ca.pem").write_bytes(bundle)
        env |= dict.fromkeys(CA_VARIABLES, f"{GUEST_INPUT}/ca.pem")
    granted = [mount for mount in plan.mounts if owned.role == "agent" or not mount.target.startswith(GUEST_HOME)]
    mounts += [Mount(source=inputs, target=GUEST_INPUT), *granted]
    spec = Spec(owned.name, private_folder(folder / "backend"), workspace, mounts, plan.limits, run.paths.private)
    needs_setup = bool(run.settings.setup) and not environment
    sandbox = _create(run, owned, spec)
    guest = Guest(sandbox, spec, run.record.sandboxes[-1], env | plan.variables, inputs, home, needs_setup, environment)
    guest.record_what_held()
    return guest


def _lay_home(run: Run, home: Path, role: Role, environment: Environment | None) -> Mount:
    """A home that starts as the environment's, or else with the download caches. Neither can be changed through it."""
    # A home that set-up is about to fill for later runs must be whole in one folder.
    is_kept = not environment and role != "verify" and downloads.may_write_cache(run)
    is_overlay = run.plan.offer.overlays and not is_kept
    mount = Mount(source=home, target=GUEST_HOME, writable=True)
    with contextlib.ExitStack() as while_copying:
        stored = environment.home if environment else downloads.newest(run, run.held if is_overlay else while_copying)
        if stored and is_overlay:
            mount = Mount(source=stored, target=GUEST_HOME, writable=True, scratch=home)
        elif stored:
            home.rmdir()
            GuestTree(stored).copy(".", GuestTree(home.parent), home.name)
    if not environment:
        own_files = GuestTree(private_folder(home / "upper") if mount.scratch else home)
        own_files.write(".gitconfig", guest_gitconfig(run.plan.source).encode(errors="replace"))
    return mount


def _copy_for_checks(run: Run, environment: Environment | None) -> None:
    record = run.record.environment
    if environment and environment.manifest.is_whole and record and record.inputs and run.settings.verify:
        spare_files.begin(run, environment)


def _create(run: Run, owned: OwnedSandbox, spec: Spec) -> Sandbox:
    def remember(handle: Handle) -> None:
        owned.handle = handle
        run.note("sandbox.identified")

    return backends.load(run.plan.offer.backend).create(run.plan.offer, spec, remember)
