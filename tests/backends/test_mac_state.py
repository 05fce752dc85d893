"""The state folder on a Mac, with the places that platformdirs gives there."""

import platformdirs.macos
import pytest

from runner.store.home import Home


@pytest.fixture
def support(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("RUNNER_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(platformdirs, "PlatformDirs", platformdirs.macos.MacOS)
    folder = tmp_path / "Library/Application Support/runner"
    folder.mkdir(parents=True)
    (folder / "config.toml").touch()
    return folder


def test_new_state_has_no_space_in_its_path_and_the_config_stays(support, tmp_path):
    home = Home.current()
    assert home.root == tmp_path / ".local/state/runner"
    assert home.config_file == support / "config.toml"
    assert " " not in str(home.new_run().worktree)


def test_an_open_run_in_application_support_is_still_found(support, tmp_path):
    earlier = Home(support).new_run()
    for folder in (earlier.evidence, earlier.private, tmp_path / ".local/state/runner/runs"):
        folder.mkdir(parents=True)
    assert Home.current().open_run_ids() == [earlier.id]
    assert Home.current().find("last") == earlier


@pytest.mark.parametrize("kind", ["trust", "locks", "snippets"])
def test_state_other_than_runs_keeps_the_folder_in_use_too(support, kind):
    (support / kind).mkdir()
    assert Home.current().root == support
