"""The host's way into a tree that a guest has written: it follows no link."""

import os

import pytest

from runner.files import is_within, remove_tree
from runner.guest_tree import GuestTree, changed_since
from runner.pipeline.guests.trash import remove_large_tree

pytestmark = pytest.mark.promise(8)


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "mine.txt").write_text("mine")
    (folder / "mine.txt").chmod(0o200)
    yield folder
    assert os.listdir(folder) == ["mine.txt"]
    assert (folder / "mine.txt").stat().st_mode & 0o777 == 0o200
    (folder / "mine.txt").chmod(0o600)
    assert (folder / "mine.txt").read_text() == "mine"


@pytest.fixture
def tree(tmp_path, outside):
    root = tmp_path / "tree"
    root.mkdir()
    (root / "own.txt").write_text("own")
    (root / "folder-link").symlink_to(outside)
    (root / "file-link").symlink_to(outside / "mine.txt")
    return GuestTree(root, unlock=True)


@pytest.mark.parametrize("path", ["folder-link/mine.txt", "file-link", "../outside/mine.txt", "own.txt\0"])
def test_nothing_is_read_through_a_link_or_from_outside(tree, path):
    assert tree.read(path, 10) is None
    assert not tree.is_file(path)


@pytest.mark.parametrize(
    "make",
    [
        lambda tree, path: tree.write(path, b"x"),
        lambda tree, path: tree.make_folder(path),
        lambda tree, path: tree.make_link(path, "x"),
        lambda tree, path: tree.hard_link("own.txt", tree, path),
        lambda tree, path: tree.move("own.txt", tree, path),
        lambda tree, path: tree.copy("own.txt", tree, path),
    ],
)
def test_nothing_is_made_through_a_link(tree, make):
    with pytest.raises(NotADirectoryError):
        make(tree, "folder-link/new")


def test_a_write_replaces_a_link(tree):
    tree.write("file-link", b"new")
    assert tree.read("file-link", 10) == b"new"


def test_walking_granting_and_removing_stop_at_links(tree):
    assert [entry.path for entry in tree.walk()] == ["file-link", "folder-link", "own.txt"]
    assert list(tree.walk("folder-link")) == []
    tree.grant("file-link", 0o444)
    tree.remove("folder-link/mine.txt")
    tree.empty("folder-link")
    tree.empty()
    assert os.listdir(tree.root) == []


def test_a_filter_spares_no_folder_and_judges_a_link_by_itself(tree, outside):
    tree.write("folder/old.txt", b"")
    tree.write("folder/new.txt", b"")
    named = tree.walk(only=lambda file: file.name in ("new.txt", "mine.txt"))
    assert [entry.path for entry in named] == ["folder", "folder/new.txt"]

    latest = max(entry.stat.st_ctime_ns for entry in tree.walk())
    while tree.entry("folder/new.txt").stat.st_ctime_ns <= latest:  # the disk's clock is coarse
        os.utime(tree.root / "folder/new.txt", (5, 5))
    os.utime(outside / "mine.txt")
    assert [entry.path for entry in tree.walk(only=changed_since(latest + 1))] == ["folder", "folder/new.txt"]


def test_a_large_tree_is_removed_with_its_closed_and_deep_folders_and_not_through_its_links(tree, outside):
    for path in ("closed/inner/file", "/".join(["deep"] * 1200)):
        tree.write(path, b"x")
    tree.make_link("closed/link", str(outside))
    (tree.root / "closed").chmod(0)
    remove_large_tree(tree.root)
    assert not tree.root.exists()


def test_a_fifo_is_not_waited_for(tree):
    os.mkfifo(tree.root / "fifo")
    assert tree.read("fifo", 10) is None


def test_a_tree_deeper_than_the_descriptors_and_path_max_is_walked_copied_and_removed(tree):
    path = "/".join(["deep"] * 3000) + "/work.txt"
    tree.write(path, b"work")
    tree.copy("deep", tree, "copy")
    assert tree.read(path.replace("deep", "copy", 1), 10) == b"work"
    assert [entry.path for entry in tree.walk("deep") if entry.is_file] == [path]
    remove_tree(tree.root)
    assert not tree.root.exists()


def test_a_copy_keeps_modes_times_and_links(tree):
    tree.write("from/sub/run.sh", b"true", mode=0o755)
    tree.write("from/z.txt", b"last")
    tree.make_link("from/link", "sub/run.sh")
    os.utime(tree.root / "from/sub/run.sh", (5, 5))
    tree.copy("from", tree, "to")
    copied = tree.entry("to/sub/run.sh").stat
    assert copied.st_mode & 0o777 == 0o755
    assert copied.st_mtime == 5
    assert tree.read_link("to/link") == "sub/run.sh"
    assert tree.read("to/z.txt", 10) == b"last"


def test_closed_folders_are_opened_only_in_a_tree_that_unlocks(tree):
    tree.write("closed/file", b"x")
    (tree.root / "closed").chmod(0)
    list(GuestTree(tree.root).walk())
    assert (tree.root / "closed").stat().st_mode & 0o777 == 0
    assert "closed/file" in [entry.path for entry in tree.walk()]


def test_a_walk_ends_when_its_folder_is_moved_away(tree, tmp_path):
    tree.write("a/b/file", b"x")
    tree.write("a/z/file", b"x")
    (tmp_path / "z").mkdir()
    (tmp_path / "z/secret").touch()
    seen = []
    for entry in tree.walk("a"):
        seen.append(entry.name)
        if entry.path == "a/b/file":
            (tree.root / "a/b").rename(tmp_path / "b")
    assert "secret" not in seen


def test_a_folder_is_known_under_another_name(tree, outside):
    assert is_within(tree.root / "folder-link/absent", outside)
    assert not is_within(tree.root, outside)
