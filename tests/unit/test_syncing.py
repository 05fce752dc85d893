import time

import pytest

from runner.guest_tree import GuestTree
from runner.store import syncing

pytestmark = pytest.mark.promise(9)


@pytest.fixture
def synced(monkeypatch):
    seen = []
    monkeypatch.setattr(syncing, "sync_disks", lambda *disks: seen.append("everything"))
    monkeypatch.setattr(GuestTree, "sync", lambda tree, path: seen.append(path))
    return seen


def sync_changes(syncer, folder):
    syncer.sync_changes([folder], enter=lambda entry: entry.name != "spare")


def test_everything_is_synced_until_there_is_a_moment_to_compare_with(tmp_path, synced):
    sync_changes(syncing.Syncer(tmp_path), tmp_path)
    assert synced == ["everything"]


def test_what_will_be_thrown_away_is_not_synced(tmp_path, synced):
    syncer = syncing.Syncer(tmp_path)
    syncer.sync_all()
    for path in ("work/new.txt", "spare/copy.txt"):
        GuestTree(tmp_path).write(path, b"x")
    sync_changes(syncer, tmp_path)
    assert synced == ["everything", "spare", "work", "work/new.txt"]


def test_what_was_synced_with_everything_is_not_synced_again(tmp_path, synced):
    old = tmp_path / "old.txt"
    old.touch()
    # The disk's clock moves in ticks, and a file of the same tick counts as changed.
    while syncing._Moment.now_in(tmp_path).stamp_ns <= old.stat().st_ctime_ns:
        time.sleep(0.001)
    syncer = syncing.Syncer(tmp_path)
    syncer.sync_all()
    (tmp_path / "new.txt").touch()
    sync_changes(syncer, tmp_path)
    assert synced == ["everything", "new.txt"]


@pytest.mark.parametrize("doubt", ["a closed folder", "many files", "a new clock"])
def test_everything_is_synced_where_the_changes_cannot_be_listed(tmp_path, synced, monkeypatch, doubt):
    syncer = syncing.Syncer(tmp_path)
    syncer.sync_all()
    if doubt == "a closed folder":
        (tmp_path / "closed").mkdir(0o200)
    elif doubt == "many files":
        for number in range(400):
            (tmp_path / str(number)).touch()
    else:
        monkeypatch.setattr(syncing, "_clock_offset", lambda: 0.0)
    sync_changes(syncer, tmp_path)
    assert synced == ["everything", "everything"]


def test_changes_are_found_on_a_disk_whose_clock_lags(tmp_path, synced, monkeypatch):
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + 60)
    syncer = syncing.Syncer(tmp_path)
    syncer.sync_all()
    (tmp_path / "new.txt").touch()
    sync_changes(syncer, tmp_path)
    assert synced == ["everything", "new.txt"]


def test_everything_is_synced_for_a_folder_on_another_disk(tmp_path, disk, synced):
    syncer = syncing.Syncer(tmp_path)
    syncer.sync_all()
    sync_changes(syncer, disk.folder)
    assert synced == ["everything", "everything"]


def test_a_change_is_synced_once(tmp_path, synced):
    syncer = syncing.Syncer(tmp_path)
    syncer.sync_all()
    for name in ("first.txt", "second.txt"):
        (tmp_path / name).touch()
        while syncing._Moment.now_in(tmp_path).stamp_ns <= (tmp_path / name).stat().st_ctime_ns:
            time.sleep(0.001)
        sync_changes(syncer, tmp_path)
    assert synced == ["everything", "first.txt", "second.txt"]
