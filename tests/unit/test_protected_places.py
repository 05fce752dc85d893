"""Every guard on a protected place, given another name for that place by a real mount."""

import contextlib
import os
from pathlib import Path

import pytest

from evals.engines import Unavailable
from evals.spellings import bind_mount, exfat_disk, ntfs_disk
from runner.config.settings import Settings
from runner.errors import Refusal
from runner.features.skill import delegation, rule
from runner.preflight import grants
from runner.preflight.request import Request
from runner.preflight.source import find_project, find_source
from runner.sandbox.bubblewrap.toolchains import find_toolchains
from runner.store.home import Home
from runner.store.locks import LockQueue, LockRequest
from runner.store.places import lies_in
from runner.workspace.git import Git

pytestmark = pytest.mark.promise(2)


@pytest.fixture
def mount():
    with contextlib.ExitStack() as stack:

        def enter(mounting):
            try:
                return stack.enter_context(mounting)
            except Unavailable as missing:
                (pytest.fail if os.environ.get("CI") and not os.geteuid() else pytest.skip)(str(missing))

        yield enter


@pytest.fixture(params=["ntfs", "exfat", "bind mount"])
def names(request, mount, tmp_path):
    """Two names of one folder."""
    if request.param == "bind mount":
        (tmp_path / "Users").mkdir()
        return tmp_path / "Users", mount(bind_mount(tmp_path / "Users", tmp_path / "other name"))
    disk = mount({"ntfs": ntfs_disk, "exfat": exfat_disk}[request.param](tmp_path / "disk"))
    (disk / "Users").mkdir()
    return disk / "Users", disk / "users"


@pytest.fixture
def users(names, monkeypatch):
    real, _ = names
    for folder in ("alice/.codex", "alice/bin", "alice/lib", "alice/.local/bin", "alice/.local/share", "codex"):
        (real / folder).mkdir(parents=True)
    for folder in ("state/private", "state/runs", "project/bin", "project/.venv/bin"):
        (real / folder).mkdir(parents=True)
    (real / "project/.venv/pyvenv.cfg").touch()
    (real / "codex/auth.json").write_text("made up")
    monkeypatch.setenv("HOME", str(real / "alice"))
    monkeypatch.setenv("CODEX_HOME", str(real / "codex"))
    monkeypatch.setenv("RUNNER_HOME", str(real / "state"))
    return real


@pytest.fixture
def alias(names, users):
    _, other = names
    return other


def toolchains(*path, checkout=None):
    environment = {"HOME": os.environ["HOME"], "PATH": ":".join(map(str, path))}
    return find_toolchains(list(grants.hidden_places(Home.current())), checkout, environment)


def mounted(found, folder):
    return {str(mount.source.relative_to(folder)) for mount in found.mounts if mount.source.is_relative_to(folder)}


def test_no_protected_place_can_be_shared(alias):
    causes = {
        ".": "holds your home folder",
        "alice": "is your home folder",
        "alice/.codex": "is your Codex home",
        "codex": "is your Codex home",
        "codex/auth.json": "is your login",
        "state": "is the runner's state",
        "state/private": "is part of the runner's state",
    }
    for name, cause in causes.items():
        with pytest.raises(Refusal, match=cause):
            grants.check_shared(alias / name, "--ro", Home.current())


def test_harmless_folders_can_still_be_shared(alias):
    for name in ("project", "state/runs", "alice/lib"):
        assert grants.check_shared(alias / name, "--ro", Home.current()) == alias / name


def test_the_state_folder_may_not_be_in_the_repository(users, alias):
    git = Git(users / "project", env={"GIT_CONFIG_GLOBAL": os.devnull})
    git.run("init", "-q")
    git.run("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m", "First")
    request = Request("Do it", users / "project")
    home = Home(alias / "project/not made yet")
    with pytest.raises(Refusal, match="is in the repository"):
        find_source(request, find_project(request, home), home)


def test_toolchains_take_neither_the_home_folder_nor_the_users_data(alias):
    found = toolchains(alias, alias / "alice", alias / "codex", alias / "alice/bin", alias / "alice/.local/bin")
    assert mounted(found, alias) == {"alice/bin", "alice/.local/bin"}


def test_toolchains_take_only_a_virtual_environment_from_the_checkout(users, alias):
    found = toolchains(alias / "project/bin", alias / "project/.venv/bin", checkout=users / "project")
    assert mounted(found, alias) == {"project/.venv/bin", "project/.venv/pyvenv.cfg"}
    assert "/workspace/bin" in found.path


@pytest.mark.promise(1)
def test_a_folder_has_one_writer(users, alias, tmp_path):
    queue = LockQueue(tmp_path / "queue")
    assert queue.try_acquire(LockRequest("first", str(users / "project"), str(tmp_path))) is None
    for name in (".", "project", "project/bin"):
        assert queue.try_acquire(LockRequest("second", str(alias / name), str(tmp_path))).name == "first"
        queue.leave("second")
    assert queue.try_acquire(LockRequest("third", str(alias / "alice"), str(tmp_path))) is None


def test_the_rule_lets_out_no_runner_that_is_in_the_checkout(users, alias, monkeypatch):
    (users / "project/bin/runner").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(alias / "project/bin"))
    with pytest.raises(Refusal, match="which an assistant can edit"):
        rule.program_to_allow(users / "project")
    assert "where Codex could put" in "".join(rule.path_warnings(users / "project"))


def test_delegating_mounts_nothing_from_the_checkout(users, alias):
    with pytest.raises(Refusal, match="could swap it for a link"):
        delegation._refuse_replaceable(Settings(ro=[str(alias / "project/bin")]), users / "project")


@pytest.mark.parametrize("shared", ["data", "data/mount point"])
@pytest.mark.parametrize(
    ("source", "cause"),
    [("~", "your home folder"), ("~/state/private", "part of the runner's state"), ("/proc/sys", "the kernel")],
)
def test_a_bind_mount_of_a_protected_place_or_its_part_cannot_be_shared(mount, tmp_path, shared, source, cause):
    home = Home(Path.home() / "state")
    (home.root / "private").mkdir(parents=True)
    mount(bind_mount(Path(source).expanduser(), tmp_path / "data/mount point"))
    with pytest.raises(Refusal, match=cause):
        grants.check_shared(tmp_path / shared, "--ro", home)


def test_toolchains_take_no_folder_in_which_the_home_folder_is_mounted(mount, tmp_path):
    (tmp_path / "tool/bin").mkdir(parents=True)
    mount(bind_mount(Path.home(), tmp_path / "tool/share/home"))
    assert mounted(toolchains(tmp_path / "tool/bin"), tmp_path) == {"tool/bin"}


def test_a_hard_link_to_the_login_cannot_be_shared(tmp_path):
    login = Path.home() / ".codex/auth.json"
    login.parent.mkdir()
    login.write_text("made up")
    (tmp_path / "backup").hardlink_to(login)
    with pytest.raises(Refusal, match="a hard link to your login"):
        grants.check_shared(tmp_path, "--ro", Home.current())


def test_a_version_file_that_leads_to_the_login_is_not_mounted():
    login = Path.home() / ".codex/auth.json"
    login.parent.mkdir()
    login.write_text("made up")
    (Path.home() / ".tool-versions").symlink_to(login)
    assert mounted(toolchains(), Path.home()) == set()


def test_where_case_counts_two_spellings_are_two_folders(tmp_path):
    (tmp_path / "Data").mkdir()
    if (tmp_path / "data").exists():
        pytest.skip("this disk ignores case")
    assert not lies_in(tmp_path / "data", tmp_path / "Data")
    (tmp_path / "data").mkdir()
    assert not lies_in(tmp_path / "data", tmp_path / "Data")
