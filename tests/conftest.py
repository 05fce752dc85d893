import contextlib
import gc
import os
import signal

import pytest
from hypothesis import settings

from evals import disks, engines, programs
from evals.rig import Rig, rigged
from tests import forked

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

# Whole matrices of faults and back ends, and tests that need programs beyond git and Python.
SLOW = tuple(
    f"tests/{name}"
    for name in (
        *("agents/", "backends/", "batch/", "daily_use/", "guest/", "recovery/", "released/", "services/", "webhook/"),
        *("review/test_apply_", "review/test_hook_managers", "review/test_pr.py", "unit/test_saving"),
        *("review/test_from_result_to_merged", "proof/test_cases", "end_to_end/test_setup_", "evals/test_boundary"),
    )
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        engine = container_engine_of(item)
        if engine or item.nodeid.startswith(SLOW):
            item.add_marker("slow")
        if engine:  # each worker that meets an engine starts its own, and imports the image
            item.add_marker(pytest.mark.xdist_group(engine))


def container_engine_of(item):
    if "started" not in item.fixturenames or not hasattr(item, "callspec"):
        return None
    values = [str(value).removesuffix("-remote") for value in item.callspec.params.values()]
    return next((name for name in ("docker", "podman") if name in values), None)


def pytest_collection_finish():
    gc.freeze()  # or each full collection searches all that the tests have imported


def _skip_without_the_agent():
    try:
        return (yield)
    except programs.Missing as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_without_the_agent())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_without_the_agent())


@pytest.fixture(autouse=True, scope="session")
def usual_signals():
    """`nohup` and a shell's `&` start the tests with signals ignored, which each program under test would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(autouse=True, scope="session")
def forked_commands(usual_signals):
    with contextlib.closing(forked.Parent()) as parent, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rig, "execute", parent.run)
        yield


@pytest.fixture(autouse=True)
def no_real_home(tmp_path_factory, monkeypatch):
    """Code that runs in the test's own process never finds the real user's login, state or config."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("RUNNER_", "CODEX_", "ANTHROPIC_", "CLAUDE", "OPENAI_", "OPENCODE_", "XDG_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))


@pytest.fixture
def rig():
    with rigged() as made:
        yield made


@pytest.fixture
def disk():
    """A loop-mounted disk, for `rigged(under=disk.folder)`."""
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(disks.loop_disk())
        except disks.Unavailable as missing:
            (pytest.fail if os.environ.get("CI") and os.geteuid() == 0 else pytest.skip)(str(missing))
        yield made


@pytest.fixture(scope="session")
def started():
    """Start an engine once for all tests of this process."""
    running = {}
    with contextlib.ExitStack() as stack:

        def start(name):
            if name not in running:
                try:
                    running[name] = stack.enter_context(engines.started(name))
                except engines.Unavailable as missing:
                    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name}: {missing}")
            return running[name]

        yield start
