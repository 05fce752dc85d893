"""A worker's side: the same pipeline, in a state folder of its own, on the node's copy of the repository."""

import os
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import runner
from runner.errors import Refusal
from runner.features.cluster import bundle
from runner.features.cluster.wire import CHUNK, HEARTBEAT_S, PACK, Ending, Order, frame, is_log
from runner.files import private_folder, remove_tree, write_atomically
from runner.models import RunRecord
from runner.preflight import tools
from runner.preflight.plan import Plan
from runner.process import Cancellation
from runner.progress import Event
from runner.runs import clean, supervisor
from runner.store.cache_entries import key_of
from runner.store.home import Home, RunPaths
from runner.store.records import read_all
from runner.workspace.git import Git, git_version, lines


def worker_home() -> Home:
    """Apart from the node's own runs: a worker can share its machine with the batch, whose run has the same id."""
    return Home(private_folder(private_folder(Home.current().root) / "worker"))


def execute(order: Order, fetch: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
    """Frames: progress, then the files, then the ending. Raises `RunnerError` where this node cannot run it."""
    home = worker_home()
    paths = home.run(str(order.plan.run_id))
    plan = _for_this_node(order, paths)
    if bundle.unpack_once(home, order, fetch):
        supervisor.close_abandoned_runs(home)  # those of an earlier batch, which still hold their leases
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    cancellation = Cancellation()

    def listen(event: Event) -> None:
        if event.kind == "opened" and order.lease and plan.login_file:
            # Among the run's private files, and so removed with them.
            write_atomically(plan.login_file, order.lease.encode(), sync=False)
        events.put(event)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(supervisor.execute_plan, home, plan, listen, cancellation)
        running.add_done_callback(lambda _: events.put(None))
        try:
            yield from _progress(events)
        finally:
            cancellation.cancel()  # only heard if Ray has interrupted the task
    yield from _results(paths, running.result())


def stop(run_id: str) -> None:
    supervisor.stop(worker_home().run(run_id))


def forget(repository: str) -> None:
    """Remove a batch's copy of the repository and its caches, unless a run that stayed on this node needs them."""
    home = worker_home()
    git_dir = bundle.repository_on_node(home, repository)
    if not any(isinstance(record, dict) and record["repo"] == str(git_dir) for record in read_all(home)):
        # The next batch's copy has another name, so none of these would be used or evicted again.
        for folder in (git_dir, *home.cache.glob(f"*/{key_of(git_dir)}-*")):
            remove_tree(folder)


def _for_this_node(order: Order, paths: RunPaths) -> Plan:
    """Every choice stays the user's. The node's own settings and login play no part."""
    plan = order.plan
    home = paths.home
    if (wanted := plan.versions["runner"]) != runner.__version__:
        fix = f"install sandboxed-runner[ray]=={wanted} on every node"
        raise Refusal("other_version", f"it has runner {runner.__version__}", fix)
    versions = {"runner": wanted, "git": git_version()}
    backend = tools.find_sandbox(plan.settings, home, None)
    agent = plan.load_agent()
    installation, agent_version = agent.find(
        plan.settings, home.cache, backend.machine, install=True, musl=backend.musl
    )
    return plan.on_worker(
        git_dir=bundle.repository_on_node(home, order.repository),
        backend=backend,
        installation=installation,
        limits=tools.limits_for(plan.settings),
        login_file=paths.private / "lease.json",
        versions=versions | ({agent.name: agent_version} if agent_version else {}) | {backend.backend: backend.version},
    )


def _progress(events: "queue.SimpleQueue[Event | None]") -> Iterator[bytes]:
    while True:
        try:
            event = events.get(timeout=HEARTBEAT_S)
        except queue.Empty:
            event = Event("", "waiting")
        if event is None:
            return
        yield frame("phase", text=event.text) if event.kind == "phase" else frame("alive")


def _results(paths: RunPaths, record: RunRecord) -> Iterator[bytes]:
    for name in filter(is_log, sorted(os.listdir(paths.evidence))):
        yield from _file(paths.evidence / name)
    other_refs: dict[str, str] = {}
    if record.result_commit:
        git = Git.at(Path(str(record.git_dir)))
        if record.bundled_refs:
            other_refs = bundle.unbundle(git, paths.evidence / "guest-refs.bundle")
        wanted = lines([record.result_commit, *other_refs.values(), f"^{record.base_commit}"])
        with (paths.evidence / PACK).open("wb") as stream:
            git.run("pack-objects", "-q", "--revs", "--stdout", stdin=wanted, sink=stream.write)
        yield from _file(paths.evidence / PACK)
        (paths.evidence / PACK).unlink()
    # `clean` refuses a run that is in quarantine, or that holds work which is in no commit.
    stays = clean.clean(paths.home, paths, clean.CleanOptions(evidence=True, bundle_is_elsewhere=True)).refused
    left_in = str(paths.home.root) if stays else None
    ending = Ending(record=record, head=record.result_commit, other_refs=other_refs, left_in=left_in)
    yield frame("ending", ending.model_dump_json().encode())


def _file(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        yield frame("file", stream.read(CHUNK), name=path.name)
        yield from (frame("file", chunk, name=path.name) for chunk in iter(partial(stream.read, CHUNK), b""))
