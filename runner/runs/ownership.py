"""Becoming a run's one owner: of a new run, or of one whose owner has gone."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from runner.errors import Refusal, RunnerError, describe
from runner.files import private_folder, remove_tree, sync_folder, write_atomically
from runner.models import AuthRecord, RunRecord, Usage
from runner.pipeline.current_run import CurrentRun
from runner.pipeline.state import RunState
from runner.preflight.plan import Plan
from runner.preflight.request import SAVED_FLAGS_FILE
from runner.process import Cancellation, ProcessIdentity
from runner.progress import Listener
from runner.runs import last
from runner.store.home import Home, RunPaths
from runner.store.journal import Journal, check_format
from runner.store.liveness import HeldLock
from runner.text import storable
from runner.workspace.git import inherited_lock

_ONLOOKER_S = 0.5
_ORPHAN_GIT_S = 120


@contextlib.contextmanager
def opened(home: Home, plan: Plan, listener: Listener | None, cancellation: Cancellation) -> Iterator[CurrentRun]:
    paths = home.run(plan.run_id) if plan.run_id else home.new_run()
    made: list[Path] = []
    with contextlib.ExitStack() as stack:
        try:
            for folder in (home.root, home.runs, paths.private.parent):
                private_folder(folder)
            with _holding(paths.private.parent, _ORPHAN_GIT_S):  # so that `recover` never sees it made but unlocked
                if paths.evidence.exists() or paths.private.exists():
                    raise Refusal("run_exists", f"there is a run {paths.id} already", f"runner show {paths.id}")
                made = [paths.evidence, paths.private]
                paths.private.mkdir(mode=0o700)
                paths.evidence.mkdir(mode=0o700)
                stack.enter_context(locked(paths))
            paths.spool.mkdir()
            write_atomically(paths.plan, json.dumps(plan.model_dump(mode="json")).encode())
            run = CurrentRun(
                paths, plan, _first_record(paths, plan), RunState(), Journal(paths.journal), listener, cancellation
            )
            sign(run)
            if plan.variables:
                run.context.secrets.save(paths.secrets)
            # Before the first step, since a run that is killed without one is removed whole, drafts and all.
            write_atomically(
                paths.evidence / SAVED_FLAGS_FILE, json.dumps(plan.saved_flags.model_dump()).encode(), sync=False
            )
            run.context.checkpoint("opened")
            for folder in (paths.private.parent, paths.evidence, home.runs):
                sync_folder(folder)
            run.context.reserve.take()
            if plan.becomes_last:
                repositories = filter(None, (plan.source.git_dir, plan.started_from))
                last.remember(paths, [storable(str(git_dir)) for git_dir in repositories])
            run.context.emit("opened")
            for warning in plan.warnings:
                run.context.warn(warning)
        except BaseException as error:
            for folder in made:
                remove_tree(folder)
            if not isinstance(error, OSError):
                raise
            fix = f"free some space or check the permissions in {home.root}, or set RUNNER_HOME"
            raise RunnerError("cannot_write", f"the run could not be opened: {describe(error)}", fix) from None
        yield run


@contextlib.contextmanager
def locked(paths: RunPaths) -> Iterator[None]:
    """Hold the run's lock. Raises `Refusal` while somebody else has it."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_holding(paths.evidence, _ONLOOKER_S))
        except TimeoutError:
            fix = f"runner wait {paths.id}, or runner stop {paths.id}"
            raise Refusal("run_is_live", f"run {paths.id} is still running", fix) from None
        if paths.private.is_dir():
            try:
                descriptor = stack.enter_context(_holding(paths.private, _ORPHAN_GIT_S))
            except TimeoutError:
                raise Refusal("run_is_live", f"git is still at work for run {paths.id}", "try again later") from None
            stack.callback(inherited_lock.reset, inherited_lock.set(descriptor))
        yield


def discard_unopened(paths: RunPaths) -> bool:
    """Remove a run that died before its first journal line, and so owns nothing else."""
    if paths.record.exists() or not paths.private.is_dir():
        return False
    with _holding(paths.private.parent, _ORPHAN_GIT_S):
        if not paths.private.is_dir() or Journal.read(paths.journal).steps:
            return False
        with locked(paths) if paths.evidence.is_dir() else contextlib.nullcontext():
            if Journal.read(paths.journal).steps:
                return False
            remove_tree(paths.evidence)
            remove_tree(paths.private)
    return True


def load(paths: RunPaths, listener: Listener | None = None, cancellation: Cancellation | None = None) -> CurrentRun:
    """Rebuild a run that is not closed from its journal. Loading writes nothing."""
    journal = Journal.read(paths.journal)
    try:
        document = dict(json.loads(paths.plan.read_bytes()))
        check_format(document, paths.plan)
        plan = Plan(**document)
        record = RunRecord(**journal.written["record"])
        state = RunState(**journal.written["ledger"])
        return CurrentRun(paths, plan, record, state, journal, listener, cancellation or Cancellation())
    except (OSError, ValueError, TypeError) as error:
        raise RunnerError(
            "damaged_run",
            f"the journal or plan of run {paths.id} cannot be read ({type(error).__name__}), so nothing was touched",
            f"runner recover {paths.id} --abandon, which keeps its files",
        ) from None


def sign(run: CurrentRun) -> None:
    me = ProcessIdentity.of(os.getpid())
    assert me
    run.state.owner_pid = me.pid
    run.state.owner_started = me.started


@contextlib.contextmanager
def _holding(path: Path, timeout: float) -> Iterator[int]:
    lock = HeldLock.take(path, timeout)
    if lock is None:
        raise TimeoutError(f"{path} stays locked")
    try:
        yield lock.descriptor
    finally:
        lock.release()


def _first_record(paths: RunPaths, plan: Plan) -> RunRecord:
    settings = plan.settings
    parent = plan.parent if plan.kind == "task" else None
    return RunRecord(
        id=paths.id,
        kind=plan.kind,
        agent=plan.agent,
        task=plan.task,
        title=parent.title if parent else "",
        summary=parent.summary if parent else "",
        first_task=(parent.first_task or parent.task) if parent else None,
        group=plan.group,
        continued_from=parent.id if parent else None,
        onto=storable(parent.onto.ref) if parent and parent.onto else None,
        setup_commands=list(map(storable, settings.setup)),
        verify_commands=list(map(storable, settings.verify)),
        setup_folder=storable(plan.setup_folder),
        verify_folder=storable(plan.verify_folder),
        thread_usage=parent.conversation_usage if parent else Usage(),
        workspace=plan.source.kind,
        repo=storable(str(plan.source.root or paths.repository)),
        started_from=storable(str(plan.started_from)) if plan.started_from else None,
        trusted=plan.trusted,
        model=settings.model,
        posture=settings.posture,
        web_search=settings.web_search,
        env=list(plan.variables),
        setup_env=list(plan.setup_secrets.values),
        deadlines=settings.model_dump(include={"timeout", "idle_timeout", "setup_timeout", "verify_timeout"}),
        auth=AuthRecord(mode=settings.auth, lineage=plan.account, max_requests=settings.max_requests),
        versions=plan.versions,
        run_dir=storable(str(paths.evidence)),
        next=[f"runner wait {paths.id}", f"runner logs {paths.id} -f"],
    )
